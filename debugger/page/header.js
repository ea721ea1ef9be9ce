/** The header's own controls: the choice of graph, and of theme. */

import { byId, h } from "./dom.js";
import { set, state, watch } from "./store.js";

export function mountGraphPicker() {
  const picker = /** @type {HTMLSelectElement} */ (byId("graph-picker"));
  picker.addEventListener("change", () => set({ graphName: picker.value }));
  watch(["graphs"], () => {
    const options = state.graphs.map(({ name, ok }) =>
      h("option", { value: name }, ok ? name : `${name} (has problems)`),
    );
    picker.replaceChildren(...options);
    picker.hidden = false;
  });
  watch(["graphs", "graphName"], () => {
    picker.value = state.graphName ?? "";
  });
}

/** The theme is the system's, until the person chooses the other one. */
export function mountThemeSwitch() {
  const button = byId("theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (system.matches ? "dark" : "light");
  const theme = () => localStorage.getItem("theme") ?? systemTheme();
  const apply = () => {
    document.documentElement.dataset.theme = theme();
    button.setAttribute("aria-pressed", String(theme() === "dark"));
  };
  button.addEventListener("click", () => {
    const chosen = theme() === "dark" ? "light" : "dark";
    if (chosen === systemTheme()) localStorage.removeItem("theme");
    else localStorage.setItem("theme", chosen);
    apply();
  });
  system.addEventListener("change", apply);
  apply();
}
