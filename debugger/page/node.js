// The selected node: its types, options, docstring and source.

import { get, graphPath } from "./api.js";
import { h } from "./dom.js";
import { hasBreakpoint, toggleBreakpoint } from "./graph-breakpoints.js";
import { kindOf, placeAt, shownName } from "./graph-model.js";
import { renderFault, renderLocation } from "./problems.js";
import { pathKey, set, state, watch } from "./store.js";

/** @import {Fault, Path, Place} from "./graph-model.js" */

const KEYS = [
  ["↑ ↓ ← →", "Move between nodes"],
  ["Enter", "Select the node"],
  ["B", "Set or clear a breakpoint"],
  ["O", "Open or close a subgraph"],
  ["+ − 0", "Zoom in, zoom out, fit"],
];

const breakpoint = h("input", { type: "checkbox" });
const lastRun = h("div");
const keyHelp = h(
  "details",
  h("summary", { class: "muted" }, "Keys in the drawing"),
  h(
    "dl",
    { class: "node-keys" },
    KEYS.map(([keys, effect]) => [
      h(
        "dt",
        keys.split(" ").map((key) => h("kbd", key)),
      ),
      h("dd", effect),
    ]),
  ),
);

/** @param {HTMLElement} element */
export function mount(element) {
  breakpoint.addEventListener("change", () => {
    if (state.selection) toggleBreakpoint(state.selection.path);
  });
  watch(["graph", "selection"], () => {
    const graph = state.graph?.description;
    const place = graph && state.selection && placeAt(graph, state.selection.path);
    element.replaceChildren(
      place
        ? h("div", { class: "node-panel" }, ofNode(place), keyHelp)
        : h("p", { class: "empty" }, "This node is not in the drawing."),
    );
  });
  watch(["selection", "breakpoints"], () => {
    breakpoint.checked = Boolean(state.selection && hasBreakpoint(state.selection.path));
  });
  const button = h("button", { type: "button", onclick: selectLastRun }, "Show its last run");
  lastRun.append(button);
  watch(["selection", "trace"], () => {
    lastRun.hidden = !(state.selection && state.trace?.nodes.has(pathKey(state.selection.path)));
  });
}

function selectLastRun() {
  const key = state.selection && pathKey(state.selection.path);
  /** @type {{id: unknown, drawnAt: Path}[]} */
  const turns = state.trace?.turns ?? [];
  const turn = turns.findLast(({ drawnAt }) => pathKey(drawnAt) === key);
  if (turn) set({ selection: { path: turn.drawnAt, turn: turn.id } });
}

/** @param {string} title @param {...(Element | string)} children */
function section(title, ...children) {
  return h("section", {}, h("h3", {}, title), ...children);
}

/** @param {[string, string | null | undefined][]} rows */
function facts(rows) {
  const cells = rows.flatMap(([name, text]) =>
    text ? [h("dt", {}, name), h("dd", {}, text)] : [],
  );
  return h("dl", { class: "node-facts" }, ...cells);
}

/** @param {string} name @param {string} kind @param {Path} around */
function heading(name, kind, around) {
  const where = around.length ? ` in ${around.join(" › ")}` : "";
  return h("div", {}, h("h2", {}, name), h("p", { class: "muted" }, kind + where));
}

/** @param {Place} place */
function ofNode({ node, path, level, canPause }) {
  /** @type {Fault[]} */
  const all = state.graph?.diagnostics ?? [];
  const faults = all.filter((fault) => path.length && pathKey(fault.path) === pathKey(path));
  const options = Object.entries(node.options);
  return [
    heading(shownName(node.name), kindOf(node), path.slice(0, -1)),
    node.doc ? h("p", { class: "node-doc" }, node.doc) : "",
    canPause ? h("label", { class: "node-breakpoint" }, breakpoint, "Pause before this node") : "",
    lastRun,
    faults.length
      ? section("Problems", h("ul", { class: "faults" }, ...faults.map(renderFault)))
      : "",
    section(
      "Types",
      facts([
        ["Input", node.input_type],
        ["Output", node.output_type],
        ["State", (node.graph ?? level.graph).state_type],
      ]),
    ),
    options.length
      ? section("Options", facts(options.map(([name, it]) => [name, optionText(it)])))
      : "",
    node.location
      ? section("Source", renderLocation(node.location), renderSource(node.location))
      : "",
  ];
}

/** @param {unknown} value @returns {string} */
function optionText(value) {
  if (Array.isArray(value)) return value.map(optionText).join(", ");
  if (value === true) return "True";
  if (typeof value !== "object" || value === null) return String(value);
  return Object.entries(value)
    .map(([name, part]) => `${name}=${optionText(part)}`)
    .join("\n");
}

/** The lines around the one that added the node. @param {string} location */
function renderSource(location) {
  const element = h("div");
  const unreadable = () => element.append(h("p", { class: "muted" }, "The source cannot be read."));
  /** @param {{line: number, first_line: number, lines?: string[]}} source */
  const show = ({ line, first_line: first, lines }) => {
    if (!lines?.length) return unreadable();
    const rows = lines.map((text, n) =>
      h(first + n === line ? "mark" : "span", { "data-line": String(first + n) }, `${text}\n`),
    );
    const listing = h("pre", { class: "node-source", tabindex: "0" }, h("code", {}, ...rows));
    element.append(listing);
    listing.scrollTop = (rows[line - first]?.offsetTop ?? 0) - listing.clientHeight / 2;
  };
  get(`${graphPath()}/source`, { location }).then(show, unreadable);
  return element;
}
