// Measures the boxes and labels of a sketch, and has the server place them.

import { post } from "./api.js";
import { levelInside } from "./graph-model.js";

/**
 * @import {Arrow, Box, Sketch} from "./graph-model.js"
 * @typedef {[number, number]} Point
 * @typedef {[number, number, number, number]} Rectangle left, top, width and height
 * @typedef {{points: Point[], tip: Point, label: Point | null}} Curve
 * @typedef {{bounds: Rectangle, boxes: Rectangle[], arrows: Curve[]}} Layout
 */

// The server has the same limits.
export const MAX_BOXES = 1500;
export const MAX_ARROWS = 3000;
export const LINE_HEIGHT = 14;

const LONGEST_TEXT = 30;
const ruler = /** @type {CanvasRenderingContext2D} */ (
  document.createElement("canvas").getContext("2d")
);

/** Text that is short enough to draw. A tooltip has the whole of it. @param {string} text */
export function clipped(text) {
  const letters = [...text];
  return letters.length > LONGEST_TEXT ? `${letters.slice(0, LONGEST_TEXT - 1).join("")}…` : text;
}

/** The fonts are those of graph.css. @param {string} text @param {"title" | "note" | "type"} style */
export function widthOf(text, style) {
  const page = getComputedStyle(document.body);
  const family = style === "type" ? page.getPropertyValue("--mono") : page.fontFamily;
  ruler.font = `${style === "title" ? "600 13px" : "11px"} ${family}`;
  return Math.ceil(ruler.measureText(clipped(text)).width);
}

/** @param {Box} box @returns {Point} */
function sizeOf({ kind, title, note, parent, place }) {
  if (kind === "terminal") return parent ? [12, 12] : [64, 24];
  if (kind === "join" || kind === "constant") return [widthOf(title, "type") + 24, 22];
  if (kind === "frame") return [widthOf(title, "title") + widthOf(note, "note") + 84, 24];
  const text = Math.max(widthOf(title, "title"), widthOf(note, "note"));
  return [Math.max(116, text + (place && levelInside(place) ? 72 : 52)), 42];
}

/** @param {Arrow} arrow @returns {Point | null} */
export function labelSize({ choice, type }) {
  const lines = [choice, type].filter(Boolean);
  if (!lines.length) return null;
  const width = Math.max(...lines.map((line) => widthOf(line, "type")));
  return [width + 12, lines.length * LINE_HEIGHT];
}

/** @param {Sketch} sketch @returns {Promise<Layout>} */
export function layOut({ boxes, arrows }) {
  const indexes = new Map(boxes.map((box, index) => [box, index]));
  return post("/dev/layout", {
    boxes: boxes.map((box) => ({
      size: sizeOf(box),
      parent: box.parent && indexes.get(box.parent),
      last: box.place?.node.kind === "end",
    })),
    arrows: arrows.map((arrow) => ({
      source: indexes.get(arrow.source),
      target: indexes.get(arrow.target),
      label: labelSize(arrow),
    })),
  });
}
