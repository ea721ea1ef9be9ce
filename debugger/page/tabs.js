/** The tabs of index.html. A tab named "Run" is the button `tab-run`, and shows `panel-run`. */

import { byId } from "./dom.js";

/**
 * Shows one tab, and hides the others of its group. Its panel then gets a "shown" event.
 * @param {string} name
 */
export function showTab(name) {
  const chosen = byId(`tab-${name.toLowerCase()}`);
  for (const tab of groupOf(chosen)) {
    tab.setAttribute("aria-selected", String(tab === chosen));
    tab.tabIndex = tab === chosen ? 0 : -1;
    panelOf(tab).hidden = tab !== chosen;
  }
  panelOf(chosen).dispatchEvent(new Event("shown"));
}

/** Makes the tabs answer to clicks and to the arrow keys. */
export function mountTabs() {
  for (const list of document.querySelectorAll("[role=tablist]")) {
    const tabs = [...list.querySelectorAll("button")];
    tabs.forEach((tab, index) => {
      tab.addEventListener("click", () => showTab(tab.id.slice("tab-".length)));
      tab.addEventListener("keydown", (event) => {
        const to = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[event.key];
        if (to === undefined || event.altKey || event.metaKey) return;
        event.preventDefault();
        const next = tabs.at(to % tabs.length);
        next?.focus();
        next?.click();
      });
    });
  }
}

/** @param {HTMLElement} tab */
function groupOf(tab) {
  return tab.parentElement?.querySelectorAll("button") ?? [];
}

/** @param {HTMLElement} tab */
function panelOf(tab) {
  return byId(tab.id.replace("tab-", "panel-"));
}
