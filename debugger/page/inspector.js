/** The right column, which shows the panel that suits the selection. */

import { byId } from "./dom.js";
import { set, state, watch } from "./store.js";

export function mountInspector() {
  const inspector = byId("inspector");
  /** @type {HTMLElement | SVGElement | null} */
  let lastFocusedOutside = null;
  const close = () => {
    set({ selection: null });
    lastFocusedOutside?.focus();
  };
  watch(["selection"], () => {
    const { selection } = state;
    inspector.dataset.open = String(selection !== null);
    byId("node").hidden = selection === null || selection.turn !== undefined;
    byId("turn").hidden = selection?.turn === undefined;
  });
  document.addEventListener("focusin", (event) => {
    const target = /** @type {HTMLElement | SVGElement} */ (event.target);
    if (!inspector.contains(target)) lastFocusedOutside = target;
  });
  byId("close-inspector").addEventListener("click", close);
  inspector.addEventListener("keydown", (event) => {
    if (event.key === "Escape") close();
  });
}
