/** The rows of the timeline: their order, and what each says. */

import { h } from "./dom.js";

/** @typedef {import("./trace.js").Turn} Turn */
/**
 * @typedef {object} Row
 * @property {Turn} turn
 * @property {number} depth
 * @property {string} name Its path below its parent, which in an old run may be the root.
 * @property {boolean | undefined} isOpen Undefined if nothing ran inside it.
 */

const MAX_INDENT = 10;
const COUNT = new Intl.NumberFormat("en");

/**
 * Lists each turn after its parent, and leaves out what is inside a folded one.
 * @param {Turn[]} turns
 * @param {Set<number>} folded
 */
export function rowsOf(turns, folded) {
  const inside = Map.groupBy(turns, (turn) => turn.parent);
  /** @type {Row[]} */
  const rows = [];
  /** @type {(turn: Turn, depth: number, name: string) => void} */
  const add = (turn, depth, name) => {
    const children = inside.get(turn.id);
    const isOpen = children && !folded.has(turn.id);
    rows.push({ turn, depth, name, isOpen });
    for (const child of isOpen ? children : []) {
      add(child, depth + 1, child.path.slice(turn.path.length).join(" › "));
    }
  };
  for (const [index, root] of (inside.get(null) ?? []).entries()) add(root, 0, `Run ${index + 1}`);
  return rows;
}

/**
 * @param {HTMLElement} element
 * @param {Row} row
 */
export function drawRow(element, { turn, depth, name, isOpen }) {
  element.id = `timeline-turn-${turn.id}`;
  element.ariaLevel = String(depth + 1);
  element.ariaExpanded = isOpen === undefined ? null : String(isOpen);
  element.dataset.status = turn.status;
  element.style.setProperty("--depth", String(Math.min(depth, MAX_INDENT)));
  element.title = turn.path.join(" › ");
  const texts = {
    fold: "",
    name,
    marks: marksOf(turn),
    text: depth > 0 && !isOpen ? turn.text.slice(0, 200) : "",
    status: turn.status,
    time: timeOf(turn),
    tokens: turn.tokens === null ? "" : COUNT.format(turn.tokens),
  };
  if (!element.hasChildNodes()) {
    const cells = Object.keys(texts).map((name) => h("span", { class: `timeline-${name}` }));
    element.append(h("span", { class: "timeline-node" }, cells.slice(0, 4)), ...cells.slice(4));
  }
  for (const [name, text] of Object.entries(texts)) {
    const cell = element.querySelector(`.timeline-${name}`);
    if (cell && cell.textContent !== text) cell.textContent = text;
  }
}

/** What sets a turn apart from the others of its node. @param {Turn} turn */
export function marksOf({ lap, item, attempts, cached }) {
  const marks = [
    item !== null && `item ${item}`,
    lap > 1 && `visit ${lap}`,
    attempts > 1 && `${attempts} attempts`,
    cached && "cached",
  ];
  return marks.filter(Boolean).join(" · ");
}

/** @param {Turn} turn */
function timeOf({ seconds, status, partly_timed }) {
  if (seconds === null || status === "running") return "";
  const milliseconds = seconds * 1000;
  const time =
    milliseconds < 999.5
      ? `${milliseconds.toFixed(milliseconds < 9.95 ? 1 : 0)} ms`
      : `${seconds.toFixed(1)} s`;
  return partly_timed ? `≥ ${time}` : time;
}
