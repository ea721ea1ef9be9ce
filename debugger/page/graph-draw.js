// Turns placed boxes and arrows into SVG. graph.js marks them as a run goes on.

import { svg } from "./dom.js";
import { clipped, LINE_HEIGHT, labelSize, widthOf } from "./graph-layout.js";
import { levelInside, shownName } from "./graph-model.js";
import { isChoice } from "./graph-progress.js";
import { pathKey } from "./store.js";

/**
 * @import {Curve, Rectangle} from "./graph-layout.js"
 * @import {Arrow, Box, Fault} from "./graph-model.js"
 */

const FRAME_HEAD = 30;
// Each is drawn around the origin, and the style sheet shows the one for the node's status.
const STATUS_ICONS = {
  running: "M0-5A5 5 0 1 1-5 0",
  finished: "M-4.5 0l3 3.2 6-6.4",
  failed: "M-4-4l8 8m0-8l-8 8",
  paused: "M-2.5-4v8m5-8v8",
  cancelled: "M-4 0h8",
};

/** @param {number} x @param {number} y */
function at(x, y) {
  return `translate(${x} ${y})`;
}

/** @param {Fault[]} faults */
function severityOf(faults) {
  if (!faults.length) return "none";
  return faults.some((fault) => fault.severity === "error") ? "error" : "warning";
}

/** @param {string} text @param {Fault[]} faults */
function tooltip(text, faults) {
  return svg("title", {}, [text, ...faults.map((fault) => fault.message)].join("\n"));
}

/** @param {Box} box @param {Rectangle} rectangle */
export function drawBox(box, [left, top, width, height]) {
  const { kind, title, note, place, faults } = box;
  const isCard = kind === "node" || kind === "frame" || kind === "missing";
  const element = svg(
    "g",
    { class: `box box-${kind}`, transform: at(left, top), "data-fault": severityOf(faults) },
    tooltip(title, faults),
    svg("rect", { class: "box-shape", width, height, rx: isCard ? 9 : height / 2 }),
  );
  if (place) {
    const ring = { x: -4, y: -4, width: width + 8, height: height + 8 };
    element.append(svg("rect", { class: "box-ring", ...ring, rx: isCard ? 13 : height / 2 + 4 }));
    element.setAttribute("role", "button");
    element.setAttribute("tabindex", "-1");
    element.setAttribute("data-path", pathKey(place.path));
  }
  if (!isCard) {
    const isDot = kind === "terminal" && box.parent;
    const middle = { class: "box-word", x: width / 2, y: height / 2 };
    if (!isDot) element.append(svg("text", middle, clipped(title)));
  } else {
    const opens = place && levelInside(place);
    const x = opens ? 34 : 14;
    const middle = (kind === "frame" ? FRAME_HEAD : height) / 2;
    const [titleY, noteX, noteY] =
      kind === "frame" ? [middle, x + widthOf(title, "title") + 8, middle + 0.5] : [14, x, 29];
    element.append(
      svg("text", { class: "box-title", x, y: titleY }, clipped(title)),
      svg("text", { class: "box-note", x: noteX, y: noteY }, clipped(note)),
      svg("g", { class: "box-status", transform: at(width - 17, middle) }, svg("path")),
      svg("g", { class: "box-runs", transform: at(width - 24, 0) }),
    );
    if (opens) {
      element.setAttribute("aria-expanded", String(kind === "frame"));
      element.append(drawToggle(middle, kind === "frame"));
    }
    if (place?.canPause) element.append(drawBreakpoint(middle));
  }
  if (faults.length) {
    const mark = [svg("circle", { r: 8 }), svg("text", {}, "!")];
    element.append(svg("g", { class: "box-fault", transform: at(width - 2, 2) }, ...mark));
  }
  return element;
}

/** @param {number} y @param {boolean} isOpen */
function drawToggle(y, isOpen) {
  return svg(
    "g",
    { class: "box-toggle", transform: at(20, y) },
    svg("title", {}, isOpen ? "Close (O)" : "Open (O)"),
    svg("rect", { x: -9, y: -9, width: 18, height: 18, rx: 5 }),
    svg("path", { d: isOpen ? "M-4-2l4 4 4-4" : "M-2-4l4 4-4 4" }),
  );
}

/** @param {number} y */
function drawBreakpoint(y) {
  return svg(
    "g",
    { class: "box-breakpoint", transform: at(0, y) },
    svg("title", {}, "Breakpoint (B)"),
    svg("circle", { class: "target", r: 10 }),
    svg("circle", { class: "dot", r: 5.5 }),
  );
}

/** @param {Element} element @param {string} status @param {number} runs */
export function drawStatus(element, status, runs) {
  element.setAttribute("data-status", status);
  const icon = STATUS_ICONS[/** @type {keyof typeof STATUS_ICONS} */ (status)];
  element.querySelector(".box-status path")?.setAttribute("d", icon ?? "");
  const count = `×${runs}`;
  const width = 10 + 6.5 * count.length;
  const badge = [
    svg("rect", { x: -width / 2, y: -7, width, height: 14, rx: 7 }),
    svg("text", count),
  ];
  element.querySelector(".box-runs")?.replaceChildren(...(runs > 1 ? badge : []));
}

/** @param {Arrow} arrow @param {Curve} curve */
export function drawArrow(arrow, { points, tip, label }) {
  const { choice, type, edges, depth, faults } = arrow;
  const [edge] = edges;
  const [start, ...controls] = points;
  const end = points[points.length - 1];
  const angle = (Math.atan2(tip[1] - end[1], tip[0] - end[0]) * 180) / Math.PI;
  const style = depth ? "edge" : isChoice(edge) ? "choice" : edge.kind;
  const ends = `${shownName(arrow.source.title)} → ${shownName(arrow.target.title)}`;
  const element = svg(
    "g",
    {
      class: `arrow arrow-${style}`,
      "data-ends": ends,
      "data-fault": edge.broken ? "error" : severityOf(faults),
    },
    tooltip([ends, choice, type].filter(Boolean).join("\n"), faults),
    svg("path", { class: "arrow-line", d: `M${start}C${controls.join(" ")}` }),
    svg("path", {
      class: "arrow-head",
      d: "M0 0l-8-3.6v7.2z",
      transform: `${at(...tip)} rotate(${angle})`,
    }),
  );
  const size = labelSize(arrow);
  if (label && size) {
    const x = label[0] - size[0] / 2 + 7;
    const y = label[1] - (size[1] - LINE_HEIGHT) / 2;
    if (choice) element.append(svg("text", { class: "arrow-choice-text", x, y }, clipped(choice)));
    if (type) element.append(svg("text", { x, y: choice ? y + LINE_HEIGHT : y }, clipped(type)));
  }
  return element;
}
