// Draws the tagged values of values.py. Only what is open is built, a page of items at a time.

import { get } from "./api.js";
import { counted, h } from "./dom.js";

/**
 * @typedef {null | boolean | number | string | Tagged} Shown
 * @typedef {{kind: "number" | "repr" | "note", text: string}
 *   | {kind: "file", name: string, url: string}
 *   | {kind: "deferred", label: string, address: string}
 *   | List | Fields | Message | Call | Passage} Tagged
 * @typedef {{kind: "list", type: string, items: Shown[]}} List
 * @typedef {{kind: "record", type: string, fields: [string, Shown][]}} Fields
 * @typedef {{kind: "message", role: string, name: string | null, content: Shown[],
 *   reasoning: string, calls: Shown[], is_error: boolean, rest: Fields | null}} Message
 * @typedef {{kind: "call", name: string, arguments: Shown, rest: Fields | null}} Call
 * @typedef {{kind: "passage", text: string, source: string | null, score: string | null,
 *   rest: Fields | null}} Passage
 * @typedef {{rows: number}} Room How many more rows may be opened without being asked for.
 */

const PAGE = 50;
const OPEN_ROWS = 40;
const FIRST_CHARACTERS = 600;
const MORE_CHARACTERS = 20_000;
const PICTURE = /^data:image\/(png|jpeg|gif|webp);base64,/;

/**
 * Draw a value, with its large parts folded.
 * @param {unknown} shown
 * @returns {HTMLElement}
 */
export function renderValue(shown) {
  const value = /** @type {Shown} */ (shown ?? null);
  return h("div", { class: "value" }, draw(value, { rows: OPEN_ROWS }, true));
}

/**
 * Add items to an element a page at a time, with a button for the next page.
 * @template T
 * @param {HTMLElement} element
 * @param {T[]} items
 * @param {(item: T, index: number) => Element} drawItem
 * @returns {HTMLElement}
 */
export function paged(element, items, drawItem) {
  let count = 0;
  const addPage = () => {
    const page = items.slice(count, count + PAGE).map((item, at) => drawItem(item, count + at));
    count += page.length;
    more.before(...page);
    offer(more, items.length - count, "item");
  };
  const more = moreButton(addPage);
  element.append(more);
  addPage();
  return element;
}

/**
 * @param {Shown} value
 * @param {Room} room
 * @param {boolean} [isTop]
 * @returns {Element}
 */
function draw(value, room, isTop = false) {
  if (value === null) return atom("constant", "None");
  if (typeof value === "boolean") return atom("constant", value ? "True" : "False");
  if (typeof value === "number") return atom("number", String(value));
  if (typeof value === "string") return isTop && value ? text(value) : text(value, "value-string");
  switch (value.kind) {
    case "list":
    case "record":
      return container(value, room, isTop);
    case "message":
      return message(value, room);
    case "call":
      return call(value, room);
    case "passage":
      return passage(value);
    case "file":
      return file(value.name, value.url);
    case "deferred":
      return fold(value.label, false, () => fetched(value.address));
    default:
      return text(value.text, `value-${value.kind}`);
  }
}

/** @param {string} kind @param {string} content */
function atom(kind, content) {
  return h("span", { class: `value-${kind}` }, content);
}

/** @param {string} content @param {string} [className] */
function text(content, className = "value-prose") {
  const body = h("span", { class: className });
  let count = 0;
  /** @param {number} size */
  const add = (size) => {
    // A character that takes two code units is never cut in half.
    const end = count + size + ((content.codePointAt(count + size - 1) ?? 0) > 0xffff ? 1 : 0);
    body.append(content.slice(count, end));
    count = end;
    offer(more, content.length - count, "character");
  };
  const more = moreButton(() => add(MORE_CHARACTERS));
  const element = h("span", { class: "value-text" }, body, more);
  add(FIRST_CHARACTERS);
  return element;
}

/** @param {() => void} onclick */
function moreButton(onclick) {
  return h("button", { type: "button", class: "quiet value-more", onclick });
}

/** @param {HTMLElement} button @param {number} left @param {string} noun */
function offer(button, left, noun) {
  const parent = button.parentElement;
  if (left > 0) {
    button.textContent = `Show more (${counted(left, noun)} left)`;
    return;
  }
  if (parent && document.activeElement === button) {
    // The keyboard would otherwise start again from the top of the page.
    parent.tabIndex = -1;
    parent.focus({ preventScroll: true });
  }
  button.remove();
}

/**
 * @param {string} label
 * @param {boolean} isOpen
 * @param {() => Element} build Called once, when it is first open.
 */
function fold(label, isOpen, build) {
  const element = h("details", { class: "value-fold" }, h("summary", {}, label));
  if (isOpen) {
    element.setAttribute("open", "");
    element.append(build());
  } else {
    element.addEventListener("toggle", () => element.append(build()), { once: true });
  }
  return element;
}

/** @param {string} address */
function fetched(address) {
  const element = h("div", { class: "value-rows" }, atom("note", "Loading…"));
  get(address).then(
    (reply) =>
      element.replaceChildren(
        reply.problems ? atom("note", reply.problems[0].message) : renderValue(reply.value),
      ),
    () => element.replaceChildren(atom("note", "The server did not give this value.")),
  );
  return element;
}

/** @param {List | Fields} value @param {Room} room @param {boolean} isTop */
function container(value, room, isTop) {
  const size = value.kind === "list" ? value.items.length : value.fields.length;
  if (size === 0) return atom("note", `empty ${value.type}`);
  const isOpen = isTop || size <= room.rows;
  if (isOpen) room.rows -= size;
  const label = `${value.type} · ${counted(size, value.kind === "list" ? "item" : "field")}`;
  return fold(label, isOpen, () => rows(value, isOpen ? room : { rows: OPEN_ROWS }));
}

/** @param {List | Fields} value @param {Room} room */
function rows(value, room) {
  const element = h("div", { class: "value-rows" });
  /** @param {string} key @param {Shown} part */
  const row = (key, part) => {
    const name = text(key, "value-key");
    const drawn = draw(part, room);
    if (!drawn.matches("details")) return h("div", { class: "value-row" }, name, drawn);
    drawn.firstElementChild?.prepend(name, " ");
    return drawn;
  };
  if (value.kind === "record") return paged(element, value.fields, (field) => row(...field));
  return paged(element, value.items, (item, index) =>
    isCard(item) ? draw(item, room) : row(String(index), item),
  );
}

/** @param {Shown} value */
function isCard(value) {
  return typeof value === "object" && ["message", "call", "passage"].includes(value?.kind ?? "");
}

/** @param {string} kind @param {Element[]} head @param {Element[]} body @param {Fields | null} rest */
function card(kind, head, body, rest) {
  const element = h(
    "div",
    { class: `value-card value-${kind}` },
    h("div", { class: "value-head" }, ...head),
    ...body,
  );
  if (rest) element.append(fold("Details", false, () => rows(rest, { rows: OPEN_ROWS })));
  return element;
}

/** @param {Message} value @param {Room} room */
function message(value, room) {
  const head = [atom("label", value.role)];
  if (value.name) head.push(text(value.name, "value-name"));
  if (value.is_error) head.push(atom("failed", "failed"));
  const parts = [...value.content, ...value.calls];
  const body = [paged(h("div", { class: "value-parts" }), parts, (part) => draw(part, room, true))];
  if (value.reasoning) body.unshift(fold("Reasoning", false, () => text(value.reasoning)));
  const element = card("message", head, body, value.rest);
  element.dataset.role = value.role;
  return element;
}

/** @param {Call} value @param {Room} room */
function call(value, room) {
  const given = value.arguments;
  const isRecord = typeof given === "object" && given?.kind === "record";
  const head = [atom("label", "tool call"), text(value.name, "value-name")];
  return card("call", head, [isRecord ? rows(given, room) : draw(given, room)], value.rest);
}

/** @param {Passage} value */
function passage(value) {
  const head = [atom("label", "passage")];
  if (value.source) head.push(text(value.source, "value-name"));
  if (value.score) head.push(atom("score", `score ${value.score}`));
  return card("passage", head, [text(value.text)], value.rest);
}

/** An address is only shown, as the page fetches nothing. @param {string} name @param {string} url */
function file(name, url) {
  if (PICTURE.test(url)) return h("img", { class: "value-image", src: url, alt: name });
  return fold(name, false, () => text(url, "value-repr"));
}
