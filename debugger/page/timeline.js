/** The timeline: a tree of the thread's turns, of which only the rows in view are in the page. */

import { h } from "./dom.js";
import { set, state, watch } from "./store.js";
import { drawRow, rowsOf } from "./timeline-rows.js";

/** @typedef {import("./timeline-rows.js").Row} Row */

const ROW_HEIGHT = 26; // as in timeline.css
const SPARE_ROWS = 8;

/** @param {HTMLElement} element */
export function mount(element) {
  const timeline = new Timeline(element);
  watch(["graphName", "threadId"], () => timeline.reset());
  watch(["trace"], () => timeline.update());
  watch(["selection"], () => timeline.showSelection());
}

class Timeline {
  /** @type {Row[]} */
  rows = [];
  /** @type {Set<number>} */
  folded = new Set();
  /** @type {Map<number, {row: Row, element: HTMLElement}>} */
  drawn = new Map();
  /** Whether new rows scroll into view, as they do until the person looks at an earlier one. */
  followsEnd = true;
  canvas = h("div", { class: "timeline-canvas", role: "none" });
  tree = h(
    "div",
    {
      class: "timeline-tree",
      role: "tree",
      "aria-label": "Timeline",
      tabindex: 0,
      onscroll: () => this.scrolled(),
      onkeydown: (event) => this.pressed(event),
      onclick: (event) => this.clicked(event),
    },
    this.canvas,
  );
  head = h(
    "div",
    { class: "timeline-head", "aria-hidden": true },
    ["Node", "Status", "Time", "Tokens"].map((title) => h("span", title)),
  );
  empty = h("p", { class: "empty" });
  cutShort = h(
    "p",
    { class: "timeline-note" },
    "This thread is too long: later rows are left out.",
  );

  /** @param {HTMLElement} element */
  constructor(element) {
    element.append(
      h("div", { class: "timeline" }, this.empty, this.head, this.tree, this.cutShort),
    );
    new ResizeObserver(() => this.draw()).observe(this.tree);
  }

  reset() {
    this.folded.clear();
    this.followsEnd = true;
    this.update();
  }

  update() {
    this.rows = rowsOf(state.trace?.turns ?? [], this.folded);
    const isEmpty = this.rows.length === 0;
    this.head.hidden = this.tree.hidden = isEmpty;
    this.empty.hidden = !isEmpty;
    this.empty.textContent = emptyText();
    this.cutShort.hidden = !state.trace?.cutShort;
    this.canvas.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    if (this.followsEnd) this.tree.scrollTop = this.tree.scrollHeight;
    this.draw();
  }

  scrolled() {
    const { scrollTop, clientHeight, scrollHeight } = this.tree;
    const isAtEnd = scrollTop + clientHeight >= scrollHeight - ROW_HEIGHT;
    this.followsEnd = isAtEnd && state.selection?.turn === undefined;
    this.draw();
  }

  /** A row keeps its element, or a click that spans an update would be lost. */
  draw() {
    const first = Math.max(0, Math.floor(this.tree.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const count = Math.ceil(this.tree.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    const rows = this.rows.slice(first, first + count);
    const ids = new Set(rows.map((row) => row.turn.id));
    for (const [id, { element }] of this.drawn) {
      if (ids.has(id)) continue;
      element.remove();
      this.drawn.delete(id);
    }
    this.tree.removeAttribute("aria-activedescendant");
    for (const [offset, row] of rows.entries()) {
      const element = this.elementOf(row);
      const isSelected = row.turn.id === state.selection?.turn;
      element.style.top = `${(first + offset) * ROW_HEIGHT}px`;
      element.ariaSelected = String(isSelected);
      if (isSelected) this.tree.setAttribute("aria-activedescendant", element.id);
      const there = this.canvas.children[offset];
      if (there !== element) this.canvas.insertBefore(element, there ?? null);
    }
  }

  /** @param {Row} row */
  elementOf(row) {
    const old = this.drawn.get(row.turn.id);
    const element = old?.element ?? h("div", { class: "timeline-row", role: "treeitem" });
    if (old?.row !== row) drawRow(element, row);
    this.drawn.set(row.turn.id, { row, element });
    return element;
  }

  selectedIndex() {
    return this.rows.findIndex((row) => row.turn.id === state.selection?.turn);
  }

  showSelection() {
    const top = this.selectedIndex() * ROW_HEIGHT;
    if (top >= 0) {
      const least = top + ROW_HEIGHT - this.tree.clientHeight;
      this.followsEnd = false;
      this.tree.scrollTop = Math.min(top, Math.max(least, this.tree.scrollTop));
    }
    this.draw();
  }

  /** @param {MouseEvent} event */
  clicked(event) {
    const target = /** @type {HTMLElement} */ (event.target);
    const row = [...this.drawn.values()].find(({ element }) => element.contains(target))?.row;
    if (row?.isOpen !== undefined && target.matches(".timeline-fold")) {
      this.toggle(row);
    } else {
      select(row);
    }
  }

  /** @param {KeyboardEvent} event */
  pressed(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const at = this.selectedIndex();
    const row = this.rows[at];
    const page = Math.floor(this.tree.clientHeight / ROW_HEIGHT);
    /** @type {Record<string, number>} */
    const targets = {
      ArrowDown: at + 1,
      ArrowUp: at - 1,
      PageDown: at + page,
      PageUp: at - page,
      Home: 0,
      End: this.rows.length - 1,
      ArrowRight: row?.isOpen ? at + 1 : at,
      ArrowLeft: row?.depth ? this.rows.findIndex(({ turn }) => turn.id === row.turn.parent) : at,
    };
    const target = targets[event.key];
    if (target === undefined) return;
    event.preventDefault();
    if (row?.isOpen !== undefined && event.key === (row.isOpen ? "ArrowLeft" : "ArrowRight")) {
      this.toggle(row);
    } else {
      select(this.rows[Math.max(0, Math.min(target, this.rows.length - 1))]);
    }
  }

  /** @param {Row} row */
  toggle({ turn }) {
    if (!this.folded.delete(turn.id)) this.folded.add(turn.id);
    this.followsEnd = false;
    this.update();
  }
}

/** @param {Row | undefined} row */
function select(row) {
  if (row) set({ selection: { path: row.turn.drawnAt, turn: row.turn.id } });
}

function emptyText() {
  if (state.threadId === null) return "Run the graph, and each node that runs is listed here.";
  return state.trace ? "No run of this thread can be shown." : "Reading the thread…";
}
