// The panel that draws the graph, and marks on it the selection, breakpoints and the run.

import { showNotice } from "./banner.js";
import { h, svg } from "./dom.js";
import { dropLostBreakpoints, toggleBreakpoint } from "./graph-breakpoints.js";
import { drawArrow, drawBox, drawStatus } from "./graph-draw.js";
import { layOut, MAX_ARROWS, MAX_BOXES } from "./graph-layout.js";
import {
  levelInside,
  nearestBox,
  pathOfPause,
  placesIn,
  placesTowards,
  rootOf,
  sketchOf,
} from "./graph-model.js";
import { takenArrows } from "./graph-progress.js";
import { View } from "./graph-view.js";
import { pathKey, set, state, watch } from "./store.js";

/**
 * @import {Rectangle} from "./graph-layout.js"
 * @import {Arrow, Box, Level, Place, Sketch} from "./graph-model.js"
 * @typedef {{box: Box, place: Place, element: SVGElement, rectangle: Rectangle}} DrawnNode
 */

// Subgraphs start open if the whole graph has no more nodes than this.
const SMALL_GRAPH = 10;
const ZOOM_STEP = 1.25;
const PAN_STEP = 60;
/** @type {Record<string, [number, number]>} */
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const HELP =
  "Arrow keys move between nodes, and pan with Shift. Enter selects, B sets a breakpoint, " +
  "and O opens or closes a subgraph. Plus and minus zoom, and 0 fits.";

const scene = svg("g");
const canvas = svg(
  "svg",
  { class: "graph-canvas", role: "group", "aria-label": "Graph", "aria-description": HELP },
  scene,
);
const notice = h("p", { class: "empty graph-notice", hidden: "" });
const zoomLevel = h("span", { class: "graph-zoom" });
const view = new View(canvas, scene, (scale) => {
  zoomLevel.textContent = `${Math.round(scale * 100)}%`;
});

/** What the user has opened or closed, by graph and path. @type {Map<string, boolean>} */
const opened = new Map();
/** @type {{name: string, sketch: Sketch, nodes: DrawnNode[], arrows: Map<Arrow, Element>} | null} */
let drawn = null;
let latestDrawing = 0;

/** @param {HTMLElement} element */
export function mount(element) {
  /** @param {string} name @param {string} key @param {string} icon @param {() => void} onclick */
  const button = (name, key, icon, onclick) =>
    h(
      "button",
      { class: "quiet", type: "button", "aria-label": name, title: `${name} (${key})`, onclick },
      svg("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: icon })),
    );
  const tools = h(
    "div",
    { class: "graph-tools" },
    button("Zoom out", "-", "M3 8h10", () => view.zoom(1 / ZOOM_STEP)),
    zoomLevel,
    button("Zoom in", "+", "M3 8h10M8 3v10", () => view.zoom(ZOOM_STEP)),
    button("Fit the graph", "0", "M2 6V2h4M10 2h4v4M14 10v4h-4M6 14H2v-4", () => view.fit()),
  );
  element.append(h("div", { class: "graph-panel" }, canvas, notice, tools));
  canvas.addEventListener("keydown", onKey);
  watch(["graph"], () => {
    if (state.graph?.description && state.graph.runnable)
      dropLostBreakpoints(state.graph.description);
    draw();
  });
  watch(["selection"], showSelection);
  watch(["trace", "thread", "breakpoints"], mark);
}

/** @param {Place} place */
function openedKey(place) {
  return pathKey([state.graph?.name ?? "", ...place.path]);
}

/** How many nodes of `room` are left when all in this graph are shown. @param {Level} level
 * @param {number} room @returns {number} */
function roomAfter(level, room) {
  room -= level.graph.nodes.length - 2;
  for (const inner of placesIn(level).map(levelInside)) {
    if (inner && room >= 0) room = roomAfter(inner, room);
  }
  return room;
}

/** @param {string} text */
function showInstead(text) {
  drawn = null;
  scene.replaceChildren();
  notice.textContent = text;
  notice.hidden = false;
}

/** @param {string[]} [wanted] the path of a node to keep in sight
 * @returns {Promise<void>} */
async function draw(wanted) {
  const number = ++latestDrawing;
  const { graph } = state;
  if (!graph) return showInstead("");
  if (!graph.description) return showInstead("The graph will be drawn when its file loads.");
  const root = rootOf(graph.description);
  const isSmall = roomAfter(root, SMALL_GRAPH) >= 0;
  const sketch = sketchOf(
    root.graph,
    graph.diagnostics,
    (place) => opened.get(openedKey(place)) ?? (isSmall || place.level.graph.kind === "node"),
  );
  if (sketch.boxes.length > MAX_BOXES || sketch.arrows.length > MAX_ARROWS) {
    const limit = `At most ${MAX_BOXES} nodes and ${MAX_ARROWS} edges can be drawn at once.`;
    if (!opened.size) return showInstead(`${limit} Group some nodes into subgraphs.`);
    opened.clear();
    showNotice(`${limit} The subgraphs were closed.`);
    return draw();
  }
  // api.js tells the user when the server is away.
  const layout = await layOut(sketch).catch(() => null);
  if (number !== latestDrawing) return;
  if (!layout) return showInstead("The graph could not be laid out. Reload the page to try again.");

  const focused = drawn?.nodes.find((node) => node.element === document.activeElement);
  const isNew = drawn?.name !== graph.name;
  /** @type {DrawnNode[]} */
  const nodes = [];
  const boxes = sketch.boxes.map((box, index) => {
    const rectangle = layout.boxes[index];
    const element = drawBox(box, rectangle);
    if (box.place) {
      const node = { box, place: box.place, element, rectangle };
      element.addEventListener("click", (event) => onClick(node, event));
      nodes.push(node);
    }
    return element;
  });
  const arrows = new Map(
    sketch.arrows.map((it, index) => [it, drawArrow(it, layout.arrows[index])]),
  );
  /** @param {boolean} wantsFrames */
  const layer = (wantsFrames) =>
    boxes.filter((_, n) => (sketch.boxes[n].kind === "frame") === wantsFrames);
  scene.replaceChildren(...layer(true), ...arrows.values(), ...layer(false));
  notice.hidden = true;
  drawn = { name: graph.name, sketch, nodes, arrows };
  view.bounds = layout.bounds;
  if (isNew || view.refit) view.fit(layout.boxes[0]);
  mark();
  const inSight = wanted && nodeAt(wanted);
  if (inSight) view.reveal(inSight.rectangle);
  const refocused = focused && nodeAt(focused.place.path);
  if (refocused) focus(refocused);
}

/** @param {string[]} path */
function nodeAt(path) {
  const box = drawn && nearestBox(drawn.sketch, path);
  return drawn?.nodes.find((node) => node.box === box);
}

/** Open the subgraphs around the selected node, and bring it into sight. */
function showSelection() {
  mark();
  const description = state.graph?.description;
  if (!state.selection || !description || !drawn) return;
  const { path } = state.selection;
  const around = placesTowards(description, path).slice(0, -1);
  if (around.some((place) => nodeAt(place.path)?.box.kind !== "frame")) {
    for (const place of around) opened.set(openedKey(place), true);
    draw(path);
    return;
  }
  const node = nodeAt(path);
  if (node && node.element !== document.activeElement) view.reveal(node.rectangle);
}

/** Change only marks, as this runs on every frame of a run. */
function mark() {
  const description = state.graph?.description;
  if (!drawn || !description) return;
  const { trace, thread, selection, breakpoints } = state;
  const { sketch, nodes, arrows } = drawn;
  const selected = selection && nearestBox(sketch, selection.path);
  const stops = new Set(breakpoints.map((path) => nearestBox(sketch, path)));
  const ownStops = new Set(breakpoints.map(pathKey));
  // A node that waits at a breakpoint has not started, so the trace does not know of it.
  /** @type {import("./questions.js").Question[]} */
  const interrupts = thread?.status === "running" ? [] : (thread?.interrupts ?? []);
  const waiting = new Set(interrupts.map((it) => nearestBox(sketch, pathOfPause(description, it))));
  const hasFocus = canvas.contains(document.activeElement);
  for (const { box, place, element } of nodes) {
    const key = pathKey(place.path);
    const ran = trace?.nodes.get(key);
    const status = waiting.has(box) ? "paused" : (ran?.status ?? "");
    const runs = ran?.runs ?? 0;
    const stop = ownStops.has(key) ? "breakpoint" : stops.has(box) ? "breakpoint inside" : "";
    const faults = box.faults.map((fault) => fault.code);
    const parts = [box.title, box.note, status, runs > 1 && `${runs} runs`, stop, ...faults];
    const label = parts.filter(Boolean).join(", ");
    if (element.getAttribute("aria-label") !== label) {
      element.setAttribute("aria-label", label);
      element.setAttribute("data-stop", stop);
      drawStatus(element, status, runs);
    }
    element.ariaPressed = String(box === selected);
    if (!hasFocus) element.tabIndex = box === (selected ?? nodes[0].box) ? 0 : -1;
  }
  const taken = trace ? takenArrows(sketch.arrows, trace) : new Set();
  for (const [arrow, element] of arrows) element.classList.toggle("taken", taken.has(arrow));
}

/** @param {DrawnNode} node */
function toggleOpen({ box, place }) {
  if (!levelInside(place)) return;
  opened.set(openedKey(place), box.kind !== "frame");
  draw(place.path);
}

/** @param {DrawnNode} node @param {MouseEvent} event */
function onClick(node, event) {
  const target = /** @type {Element} */ (event.target);
  if (target.closest(".box-breakpoint")) toggleBreakpoint(node.place.path);
  else if (target.closest(".box-toggle") || event.detail === 2) toggleOpen(node);
  else set({ selection: { path: node.place.path } });
}

/** The drawing is one stop for the Tab key. @param {DrawnNode} node */
function focus(node) {
  for (const other of drawn?.nodes ?? []) other.element.tabIndex = other === node ? 0 : -1;
  node.element.focus({ preventScroll: true });
  view.reveal(node.rectangle);
}

/** The nearest node in a direction. @param {DrawnNode} from @param {[number, number]} direction */
function neighbour(from, [right, down]) {
  /** A frame is where its title is. @param {DrawnNode} node */
  const centre = ({ box, rectangle: [left, top, width, height] }) => [
    left + width / 2,
    top + (box.kind === "frame" ? 0 : height / 2),
  ];
  const [x, y] = centre(from);
  let nearest = from;
  let least = Infinity;
  for (const node of drawn?.nodes ?? []) {
    const [otherX, otherY] = centre(node);
    const ahead = (otherX - x) * right + (otherY - y) * down;
    const aside = Math.abs((otherX - x) * down + (otherY - y) * right);
    // Nodes lie in rows. Up and down go to the next row, and left and right stay in this one.
    const distance = down ? ahead * 20 + aside : ahead + aside * 20;
    if (ahead > 1 && distance < least) [nearest, least] = [node, distance];
  }
  return nearest;
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const node = drawn?.nodes.find(({ element }) => element === event.target);
  if (!node || event.ctrlKey || event.metaKey || event.altKey) return;
  const direction = DIRECTIONS[event.key];
  const key = event.key.toLowerCase();
  if (direction && event.shiftKey) view.pan(-direction[0] * PAN_STEP, -direction[1] * PAN_STEP);
  else if (direction) focus(neighbour(node, direction));
  else if (key === "enter" || key === " ") set({ selection: { path: node.place.path } });
  else if (key === "escape") set({ selection: null });
  else if (key === "b" && node.place.canPause) toggleBreakpoint(node.place.path);
  else if (key === "o") toggleOpen(node);
  else if (key === "+" || key === "=") view.zoom(ZOOM_STEP);
  else if (key === "-") view.zoom(1 / ZOOM_STEP);
  else if (key === "0") view.fit();
  else return;
  event.preventDefault();
}
