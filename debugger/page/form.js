// A form for a JSON Schema, with raw JSON as the other choice.

import { h } from "./dom.js";
import { jsonField } from "./form-fields.js";
import { buildField, focusIn } from "./form-groups.js";
import { holds, parseExact, writeDraft } from "./form-json.js";

/**
 * @typedef {{at: (string | number)[], message: string}} Problem
 * @typedef {{text: string, isRaw: boolean}} Draft What was typed, whether or not it can be sent.
 *
 * @typedef {object} Form
 * @property {HTMLElement} element It fires `input` or `change` at each edit.
 * @property {() => any} read Gives the value for `JSON.stringify`, or marks the faults and gives
 *   `undefined`. Its numbers are those of `parseExact`.
 * @property {(problems: Problem[]) => void} markProblems
 * @property {() => Draft} draft
 */

// A value with more parts than this would need too many controls.
const MOST_PARTS = 500;
let marksMade = 0;

/**
 * @param {import("./form-schema.js").Schema | null} schema
 * @param {unknown} [value] What it starts with. If the fields cannot hold that, it starts as JSON.
 * @param {Draft} [draft] An earlier form's draft, in place of the value.
 * @returns {Form}
 */
export function createForm(schema, value, draft) {
  const root = schema ?? {};
  const raw = jsonField(draft?.text ?? JSON.stringify(value, null, 2) ?? "", "JSON text");
  const body = h("div", { class: "form-body" });
  const asFields = h("button", { type: "button", onclick: chooseFields }, "Form");
  const asJson = h("button", { type: "button", onclick: chooseJson }, "JSON");
  const modes = h("div", { class: "form-modes", role: "group" }, asFields, asJson);
  const element = h("div", { class: "form" }, modes, body);
  /** @type {import("./form-fields.js").Field} */
  let shown = raw;
  /** @type {{field: typeof shown, text: string} | undefined} The fields, as they were left. */
  let left;

  /** @param {typeof shown} field */
  function show(field) {
    clearMarks(element);
    shown = field;
    body.replaceChildren(field.element);
    asFields.setAttribute("aria-pressed", String(field !== raw));
    asJson.setAttribute("aria-pressed", String(field === raw));
    element.dispatchEvent(new Event("change", { bubbles: true }));
  }

  /** Fields that hold just what the JSON says, or the reason that there are none. */
  function fieldsFromJson() {
    const text = raw.box.value;
    if (left?.text === text) return left.field;
    if (partsIn(text) > MOST_PARTS) {
      return "This value is too large for the form. Edit it as JSON.";
    }
    let problem = "";
    const given = text.trim() ? raw.read((_, message) => (problem = message)) : undefined;
    if (problem) return problem;
    const field = buildField(root, given, { root, label: "", unfolded: [] });
    const isWhole = given === undefined || holds(parseExact(textOf(field) || "null"), given);
    return isWhole ? field : "The form cannot hold this value. Change it here, or clear it.";
  }

  function chooseFields() {
    if (shown !== raw) return;
    const field = fieldsFromJson();
    if (typeof field === "string") markProblems([{ at: [], message: field }]);
    else show(field);
  }

  function chooseJson() {
    if (shown === raw) return;
    raw.box.value = textOf(shown);
    left = { field: shown, text: raw.box.value };
    show(raw);
  }

  /** @param {Problem[]} problems */
  function markProblems(problems) {
    clearMarks(element);
    for (const { at, message } of problems) {
      let field = shown;
      const rest = at.map(String);
      while (rest.length) {
        const child = field.child?.(rest[0]);
        if (!child) break;
        field = child;
        rest.shift();
      }
      mark(field.element, rest.length ? `${rest.join(".")}: ${message}` : message);
    }
    focusFault();
  }

  function focusFault() {
    const first = element.querySelector(".form-problem")?.parentElement;
    if (first) focusIn(first);
    return Boolean(first);
  }

  function read() {
    clearMarks(element);
    const given = shown.read(mark);
    return focusFault() ? undefined : given;
  }

  body.addEventListener("input", ({ target }) => {
    if (target instanceof Element && target.parentElement) clearMarks(target.parentElement);
  });
  const first = draft?.isRaw ? raw : fieldsFromJson();
  show(typeof first === "string" ? raw : first);
  return {
    element,
    read,
    markProblems,
    draft: () => ({ text: shown === raw ? raw.box.value : textOf(shown), isRaw: shown === raw }),
  };
}

/** @param {import("./form-fields.js").Field} field */
function textOf(field) {
  return writeDraft(field.read(() => {}));
}

/** About how many values a JSON text has. @param {string} text */
function partsIn(text) {
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"/g, "").split(/[,[{]/, MOST_PARTS + 1).length;
}

/** @param {HTMLElement} element @param {string} message */
function mark(element, message) {
  const id = `form-problem-${marksMade++}`;
  element.append(h("p", { class: "form-problem", role: "alert", id }, message));
  const control = element.querySelector(":scope > :is(input, textarea, select)");
  control?.setAttribute("aria-invalid", "true");
  control?.setAttribute("aria-describedby", id);
}

/** @param {Element} element */
function clearMarks(element) {
  for (const problem of element.querySelectorAll(".form-problem")) problem.remove();
  for (const control of element.querySelectorAll("[aria-invalid]")) {
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-describedby");
  }
}

/**
 * A `<form>` that calls `act` on its submit button, or on Ctrl+Enter in any of its fields.
 * @param {() => unknown} act
 * @param {...Element} children
 */
export function submittable(act, ...children) {
  const form = h("form", { novalidate: true }, children);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    act();
  });
  return form;
}
