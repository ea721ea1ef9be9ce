// What is wrong with the graph: the traceback of a file that does not load, or compile()'s faults.

import { counted, h } from "./dom.js";
import { shownName } from "./graph-model.js";
import { set, state, watch } from "./store.js";

/** @import {Fault} from "./graph-model.js" */

/** @param {HTMLElement} element */
export function mount(element) {
  watch(["graph"], () => {
    const { traceback, diagnostics = [] } = state.graph ?? {};
    element.replaceChildren();
    if (traceback) element.append(renderTraceback(traceback));
    if (diagnostics.length) element.append(renderFaults(diagnostics));
    // A traceback ends with the exception.
    element.querySelector("pre")?.scrollTo(0, Number.MAX_SAFE_INTEGER);
  });
}

/** A `file:line` without its folders, which a tooltip has. @param {string} location */
export function renderLocation(location) {
  return h("span", { class: "location", title: location }, location.split(/[\\/]/).pop() ?? "");
}

/** @param {Fault} fault */
export function renderFault({ code, severity, message, hint, location, path }) {
  const select = () => set({ selection: { path } });
  const node = h("button", { type: "button", class: "fault-node", onclick: select });
  node.append(path.map(shownName).join(" › "));
  return h(
    "li",
    { class: "fault", "data-severity": severity },
    h(
      "div",
      { class: "fault-head" },
      h("span", { class: "fault-code" }, code),
      path.length ? node : "",
      renderLocation(location),
    ),
    h("p", {}, message),
    hint ? h("p", { class: "muted" }, hint) : "",
  );
}

/** @param {string} severity @param {string} title @param {string} advice @param {Element} body */
function renderSection(severity, title, advice, body) {
  const summary = h("summary", {}, h("strong", {}, title), h("span", { class: "muted" }, advice));
  const section = h("details", { class: "problems", "data-severity": severity }, summary, body);
  section.toggleAttribute("open", severity === "error");
  return section;
}

/** @param {string} traceback */
function renderTraceback(traceback) {
  const body = h("pre", { tabindex: "0" }, traceback.trimEnd());
  return renderSection("error", "This graph did not load", "Save a fix, and it loads again.", body);
}

/** @param {Fault[]} faults */
function renderFaults(faults) {
  const errors = faults.filter((fault) => fault.severity === "error");
  const warnings = faults.filter((fault) => fault.severity !== "error");
  /** @param {Fault[]} some @param {string} noun */
  const count = ({ length }, noun) => length && counted(length, noun);
  return renderSection(
    errors.length ? "error" : "warning",
    [count(errors, "error"), count(warnings, "warning")].filter(Boolean).join(" and "),
    errors.length ? "The graph cannot run until it compiles." : "",
    h("ul", { class: "faults", tabindex: "0" }, ...[...errors, ...warnings].map(renderFault)),
  );
}
