// The list of the graph's threads, with its filters.

import { get, graphPath } from "./api.js";
import { badge, h } from "./dom.js";
import { set, state, watch } from "./store.js";

/** @typedef {{id: string, status: string, metadata: Record<string, string>, updated_at: string}} Listed */

const STATUSES = ["running", "paused", "failed", "cancelled", "finished"];
const WHEN = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
});

/** @param {HTMLElement} element */
export function mount(element) {
  const text = h("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter threads",
  });
  const status = h(
    "select",
    { "aria-label": "Status of threads" },
    h("option", { value: "" }, "Any status"),
    STATUSES.map((name) => h("option", name)),
  );
  const list = h("div", { class: "threads-list" });
  const note = h("p", { class: "empty", role: "status" });
  const more = h("button", { type: "button", hidden: true }, "Show older threads");
  element.append(h("div", { class: "threads-filters" }, text, status), list, note, more);
  let asked = 0;
  /** @type {string | null} */
  let next = null;

  /** @param {string | null} after */
  async function load(after) {
    const number = ++asked;
    if (element.hidden) return;
    const query = { text: text.value, status: status.value || null, after };
    const reply = state.graph?.runnable ? await get(`${graphPath()}/threads`, query) : {};
    if (number !== asked) return;
    const rows = (reply.threads ?? []).map(row);
    if (after === null) list.replaceChildren();
    list.append(...rows);
    if (after !== null) rows[0]?.focus();
    next = reply.next ?? null;
    more.hidden = next === null;
    note.hidden = list.childElementCount > 0;
    note.textContent = reply.problems?.[0].message ?? whyEmpty(Boolean(query.text || query.status));
    markOpen();
  }

  /** The open thread's row changes in place, so that the list keeps its focus and its pages. */
  function markOpen() {
    let isListed = false;
    for (const button of list.querySelectorAll("button")) {
      const isOpen = button.dataset.id === state.threadId;
      button.setAttribute("aria-current", String(isOpen));
      if (isOpen && state.thread) {
        button.querySelector(".badge")?.replaceWith(badge(state.thread.status));
      }
      isListed ||= isOpen;
    }
    return isListed;
  }

  const reload = () => load(null);
  text.addEventListener("input", reload);
  status.addEventListener("change", reload);
  element.addEventListener("shown", reload);
  more.addEventListener("click", () => load(next));
  watch(["graphName"], () => list.replaceChildren());
  watch(["graph"], reload);
  watch(["threadId"], () => markOpen() || state.threadId === null || reload());
  watch(["thread"], markOpen);
}

/** @param {boolean} isFiltered */
function whyEmpty(isFiltered) {
  if (!state.graph) return "";
  if (!state.graph.runnable) return "Threads are listed once the graph can run.";
  return isFiltered
    ? "No thread matches."
    : "No threads yet. Each run that you start is kept here.";
}

/** @param {Listed} thread */
function row({ id, status, metadata, updated_at }) {
  const when = WHEN.format(new Date(updated_at));
  const origin = metadata.forked_from && `fork of ${metadata.forked_from.slice(0, 8)}`;
  return h(
    "button",
    { type: "button", "data-id": id, title: id, onclick: () => set({ threadId: id }) },
    h("span", { class: "threads-title" }, metadata.title || id),
    badge(status),
    h(
      "span",
      { class: "threads-facts" },
      [when, id.slice(0, 8), origin].filter(Boolean).join(" · "),
    ),
  );
}
