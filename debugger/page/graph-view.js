// Which part of the drawing is in sight: zoom, pan and fit.

/** @import {Rectangle} from "./graph-layout.js" */

const MIN_SCALE = 0.02;
const MAX_SCALE = 3;
const MAX_FITTED_SCALE = 1.15;
const SMALLEST_READABLE_SCALE = 0.5;
const COMFORTABLE_SCALE = 0.85;
const MARGIN = 16;
const TOOLS_HEIGHT = 46;
const DRAG_THRESHOLD = 4;

export class View {
  x = 0;
  y = 0;
  scale = 1;
  /** @type {Rectangle} */
  bounds = [0, 0, 1, 1];
  /** How to place the drawing again when the panel is resized, until the user moves it.
   * @type {(() => void) | null} */
  refit = null;

  /**
   * @param {SVGElement} canvas
   * @param {SVGElement} scene
   * @param {(scale: number) => void} onZoom
   */
  constructor(canvas, scene, onZoom) {
    this.canvas = canvas;
    this.scene = scene;
    this.onZoom = onZoom;
    new ResizeObserver(() => this.refit?.()).observe(canvas);
    canvas.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => this.drag(event));
  }

  /** @param {number} x @param {number} y @param {number} scale */
  moveTo(x, y, scale) {
    Object.assign(this, { x, y, scale, refit: null });
    this.scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    this.onZoom(scale);
  }

  /** @param {number} right @param {number} down */
  pan(right, down) {
    this.moveTo(this.x + right, this.y + down, this.scale);
  }

  /** Zoom around a point of the canvas. @param {number} factor */
  zoom(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    const scale = Math.min(MAX_SCALE, Math.max(MIN_SCALE, this.scale * factor));
    const grown = scale / this.scale;
    this.moveTo(x - (x - this.x) * grown, y - (y - this.y) * grown, scale);
  }

  /** Show it all. With `start`, show only the part around that if all would be too small to read.
   * @param {Rectangle} [start] */
  fit(start) {
    const [left, top, width, height] = this.bounds;
    const { clientWidth, clientHeight } = this.canvas;
    const [across, down] = [clientWidth - 2 * MARGIN, clientHeight - MARGIN - TOOLS_HEIGHT];
    const whole = Math.min(MAX_FITTED_SCALE, across / width, down / height);
    const scale =
      start && whole < SMALLEST_READABLE_SCALE ? COMFORTABLE_SCALE : Math.max(whole, MIN_SCALE);
    const middle =
      start && width * scale > clientWidth ? start[0] + start[2] / 2 : left + width / 2;
    const above = Math.max(MARGIN, MARGIN + (down - height * scale) / 2);
    this.moveTo(clientWidth / 2 - middle * scale, above - top * scale, scale);
    this.refit = () => this.fit(start);
  }

  /** Pan just enough to show a box, or the top left of one that is too large. @param {Rectangle} box */
  reveal([left, top, width, height]) {
    this.refit?.(); // A selection may have just opened the details, and narrowed the canvas.
    /** @param {number} start @param {number} length @param {number} room */
    const shift = (start, length, room) =>
      start >= 0 && start + length <= room
        ? 0
        : Math.max(MARGIN - start, Math.min(0, room - MARGIN - start - length));
    const right = shift(this.x + left * this.scale, width * this.scale, this.canvas.clientWidth);
    const down = shift(this.y + top * this.scale, height * this.scale, this.canvas.clientHeight);
    if (right || down) this.pan(right, down);
  }

  /** A pinch arrives as a wheel event with Ctrl. @param {WheelEvent} event */
  onWheel(event) {
    event.preventDefault();
    if (!event.ctrlKey && !event.metaKey) return this.pan(-event.deltaX, -event.deltaY);
    const { left, top } = this.canvas.getBoundingClientRect();
    const step = Math.max(-25, Math.min(25, event.deltaY));
    this.zoom(Math.exp(-step / 100), event.clientX - left, event.clientY - top);
  }

  /** @param {PointerEvent} down */
  drag(down) {
    if (down.button !== 0) return;
    const { x, y, canvas } = this;
    const done = new AbortController();
    const { signal } = done;
    /** @param {PointerEvent} event */
    const move = (event) => {
      const [right, below] = [event.clientX - down.clientX, event.clientY - down.clientY];
      if (!canvas.hasPointerCapture(down.pointerId)) {
        if (Math.hypot(right, below) < DRAG_THRESHOLD) return;
        // This also sends the click that ends the drag to the canvas, so it selects nothing.
        canvas.setPointerCapture(down.pointerId);
      }
      this.moveTo(x + right, y + below, this.scale);
    };
    addEventListener("pointermove", move, { signal });
    addEventListener("pointerup", () => done.abort(), { signal });
    addEventListener("pointercancel", () => done.abort(), { signal });
  }
}
