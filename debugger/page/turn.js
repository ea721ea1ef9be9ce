// The selected run of a node: what it took, gave, raised and changed.

import { badge, h } from "./dom.js";
import { placeAt, placesTowards } from "./graph-model.js";
import { set, state, watch } from "./store.js";
import { marksOf } from "./timeline-rows.js";
import { loadTurn } from "./trace.js";
import { renderValue } from "./value.js";

/** @param {HTMLElement} element */
export function mount(element) {
  const head = h("div");
  const body = h("div");
  const streamed = h("pre");
  const live = section("Streaming", streamed);
  element.append(head, body, live);
  let drawn = "";
  /** @type {unknown} */
  let drawnId;

  watch(["selection", "trace"], async () => {
    const id = state.selection?.turn;
    const turn = id === undefined ? null : state.trace?.turns[id];
    live.hidden = !(turn?.status === "running" && turn.text);
    if (!live.hidden) streamed.textContent = turn.text.slice(-2000);
    // The values are fetched again only when they can have changed, so that folds stay open.
    const key = turn
      ? JSON.stringify([state.threadId, id, turn.status, turn.attempts, turn.revision])
      : "";
    if (key === drawn) return;
    drawn = key;
    head.replaceChildren(...(turn ? heading(turn) : []));
    if (!turn || id !== drawnId)
      body.replaceChildren(h("p", { class: "empty" }, turn ? "Loading…" : GONE));
    drawnId = turn?.id;
    if (!turn) return;
    const details = await loadTurn(id);
    if (key === drawn) body.replaceChildren(...sections(turn, details));
  });
}

const GONE = "This run of the node is no longer in the timeline.";

/** @param {any} turn */
function heading(turn) {
  const facts = [turn.path.length > 1 && `in ${turn.path.slice(0, -1).join(" › ")}`, marksOf(turn)];
  // A call that a node made is not drawn, so that node is shown.
  const graph = state.graph?.description;
  const { drawnAt } = turn;
  const place = graph && (placeAt(graph, drawnAt) ?? placesTowards(graph, drawnAt).at(-1));
  const showNode = () => set({ selection: { path: place.path } });
  return [
    h(
      "div",
      { class: "turn-title" },
      h("h2", turn.path.at(-1) ?? "The whole run"),
      badge(turn.status),
      Boolean(place) &&
        h("button", { type: "button", class: "quiet", onclick: showNode }, "Show node"),
    ),
    h("p", { class: "muted" }, facts.filter(Boolean).join(" · ")),
  ];
}

/** @param {any} turn @param {any} details */
function sections(turn, details) {
  if (!details) return [h("p", { class: "empty" }, GONE)];
  const { errors, changes, emitted, state_before, state_after } = details;
  return [
    ...errors.map((/** @type {any} */ error, /** @type {number} */ index) =>
      failure(
        error,
        errors.length > 1 ? `Error in attempt ${index + 1}` : "Error",
        index === errors.length - 1,
      ),
    ),
    section("Input", renderValue(details.input)),
    turn.status === "finished" && section("Output", renderValue(details.output)),
    changes !== null &&
      section(
        "Changes to the state",
        renderValue(changes),
        details.changes_shared &&
          h("p", { class: "muted" }, "Other nodes ran meanwhile, and may have made some of these."),
      ),
    emitted.length > 0 &&
      section("Emitted", renderValue({ kind: "list", type: "list", items: emitted })),
    state_before !== null && folded("State before", state_before),
    state_after !== null && folded("State after", state_after),
  ].filter((part) => part !== false);
}

/** @param {string} title @param {...(Element | false)} content */
function section(title, ...content) {
  return h("section", { class: "turn-section", "aria-label": title }, h("h3", title), content);
}

/** @param {{message: string, traceback: string}} error @param {string} title @param {boolean} isLast */
function failure({ message, traceback }, title, isLast) {
  return section(
    title,
    h("div", { class: "turn-error" }, renderValue(message)),
    Boolean(traceback) &&
      h("details", { open: isLast }, h("summary", "Traceback"), h("pre", traceback.slice(-20_000))),
  );
}

/** @param {string} title @param {unknown} value */
function folded(title, value) {
  const element = h("details", { class: "turn-section" }, h("summary", title));
  element.addEventListener("toggle", () => element.append(renderValue(value)), { once: true });
  return element;
}
