// The steps of the root graph. The state at each can be edited, and run on as a fork.

import { get, graphPath, post, threadPath } from "./api.js";
import { showNotice } from "./banner.js";
import { badge, byId, h } from "./dom.js";
import { startRun } from "./run-start.js";
import { set, state, watch } from "./store.js";
import { showTab } from "./tabs.js";
import { paged, renderValue } from "./value.js";

/** @typedef {{at: number, status: string, next: string[], asks: boolean}} Step */
/** @typedef {{name: string, is_set: boolean, value: unknown}} Field */
/** @typedef {import("./form.js").Problem} Problem */
/** @typedef {{input: HTMLTextAreaElement, original: string, mark: (problems: Problem[]) => void}} Edit */

/** @param {HTMLElement} element */
export function mount(element) {
  const list = h("div", { class: "history-steps", role: "group", "aria-label": "Steps" });
  const detail = h("div", { class: "history-detail" });
  const both = h("div", { class: "history" }, list, detail);
  const note = h("p", { class: "empty" });
  element.append(note, both);
  /** @type {Step[]} A history only grows, so its rows and any edit under way stay as they are. */
  let steps = [];
  let isLoading = false;
  let isStale = false;
  /** @type {Step | null} */
  let chosen = null;

  async function load() {
    isStale = true;
    if (isLoading) return;
    isLoading = true;
    try {
      while (isStale && !element.hidden && state.thread) {
        isStale = false;
        const path = threadPath();
        const reply = await get(`${path}/history`);
        if (path === threadPath()) show(reply);
      }
    } finally {
      isLoading = false;
    }
  }

  /** @param {{steps?: Step[], problems?: Problem[]}} reply */
  function show(reply) {
    const given = reply.steps ?? [];
    note.textContent = reply.problems?.[0]?.message ?? "The run has not reached a step yet.";
    note.hidden = given.length > 0;
    both.hidden = !note.hidden;
    if (given.length === steps.length) return;
    steps = given;
    const hadFocus = list.contains(document.activeElement);
    list.replaceChildren(paged(h("div"), steps, row));
    if (hadFocus)
      /** @type {HTMLElement | null} */ (list.querySelector("[aria-current=true]"))?.focus();
  }

  /** @param {Step} step */
  function row(step) {
    const button = h(
      "button",
      { type: "button", class: "history-step", "aria-current": step.at === chosen?.at },
      h("span", { class: "muted" }, step.at + 1),
      h("span", { class: "history-name" }, titleOf(step)),
      step.status !== "running" && badge(step.status),
    );
    button.addEventListener("click", async () => {
      list.querySelector("[aria-current=true]")?.setAttribute("aria-current", "false");
      button.setAttribute("aria-current", "true");
      chosen = step;
      const path = threadPath();
      detail.replaceChildren(h("p", { class: "empty" }, "Loading…"));
      const reply = await get(`${path}/history/${step.at}`);
      if (chosen !== step) return;
      const refusal = reply.problems && h("p", { class: "empty" }, reply.problems[0].message);
      detail.replaceChildren(refusal ?? editor(path, step, reply.fields));
    });
    return button;
  }

  watch(["graphName", "threadId"], () => {
    chosen = null;
    show({});
    note.textContent = state.threadId
      ? "Loading…"
      : "Run the graph or open a thread to see its steps.";
    detail.replaceChildren(
      h("p", { class: "empty" }, "Choose a step to edit its state, or to fork from it."),
    );
  });
  watch(["thread"], load);
  element.addEventListener("shown", load);
}

/** @param {Step} step */
function titleOf(step) {
  if (step.status === "finished") return "The end";
  if (step.next.length) return `Before ${[...new Set(step.next)].join(", ")}`;
  return step.status === "running" ? "After the last node" : "A stop";
}

/**
 * @param {string} path The thread's route.
 * @param {Step} step
 * @param {Field[]} fields
 */
function editor(path, step, fields) {
  /** @type {Map<string, Edit>} */
  const edits = new Map();
  const alert = h("div", { class: "history-problems", role: "alert" });
  let isBusy = false;

  /** @param {boolean} runsOn */
  async function fork(runsOn) {
    if (isBusy) return;
    isBusy = true;
    try {
      const changed = [...edits].filter(([, edit]) => edit.input.value !== edit.original);
      const texts = Object.fromEntries(changed.map(([name, edit]) => [name, edit.input.value]));
      const graph = graphPath();
      const reply = await post(`${path}/fork`, { at: step.at, edits: texts });
      mark(reply.problems ?? []);
      if (!reply.problems) await openFork(graph, reply.thread_id, runsOn);
    } finally {
      isBusy = false;
    }
  }

  /** @param {Problem[]} problems */
  function mark(problems) {
    for (const [name, edit] of edits) edit.mark(problems.filter(({ at }) => at[0] === name));
    const others = problems.filter(({ at }) => !edits.has(String(at[0])));
    alert.replaceChildren(...others.map((problem) => sentence(problem, 0)));
    /** @type {HTMLElement | null} */ (element.querySelector("[aria-invalid=true]"))?.focus();
  }

  const canRun = step.status !== "finished" && !step.asks;
  const element = h(
    "div",
    h(
      "div",
      { class: "history-bar" },
      h("h3", titleOf(step)),
      h(
        "button",
        { type: "button", class: canRun ? null : "primary", onclick: () => fork(false) },
        "Fork",
      ),
      canRun &&
        h(
          "button",
          { type: "button", class: "primary", onclick: () => fork(true) },
          "Fork and run",
        ),
      alert,
    ),
    !["running", "finished"].includes(step.status) &&
      h(
        "p",
        { class: "history-pending muted" },
        "Work that had finished before this stop still applies its changes, after your edit.",
      ),
    fields.length === 0 && h("p", { class: "empty" }, "There is no state to edit at this step."),
    paged(h("div"), fields, (field) => fieldRow(`${path}/history/${step.at}/field`, field, edits)),
  );
  return element;
}

/** @param {string} graph @param {string} threadId @param {boolean} runsOn */
async function openFork(graph, threadId, runsOn) {
  if (graph !== graphPath()) return;
  const problems = runsOn ? await startRun({ resume: {} }, threadId, false) : [];
  if (graph !== graphPath()) return;
  set({ threadId });
  showTab("Run");
  byId("tab-history").focus();
  if (problems?.length) showNotice(`The fork was made, but did not run: ${problems[0].message}`);
}

/**
 * A field is edited as JSON text, which only the server parses: JavaScript rounds large numbers.
 * @param {string} route
 * @param {Field} field
 * @param {Map<string, Edit>} edits
 */
function fieldRow(route, { name, is_set, value }, edits) {
  const view = is_set ? renderValue(value) : h("span", { class: "value-note" }, "not set");
  const body = h("div", view);
  const alert = h("div", { class: "history-problems", role: "alert" });
  const button = h("button", { type: "button", class: "quiet" });

  /** @param {string} verb */
  function offer(verb) {
    button.textContent = verb;
    button.setAttribute("aria-label", `${verb} ${name}`);
  }

  /** @param {Problem[]} problems */
  function mark(problems) {
    alert.replaceChildren(...problems.map((problem) => sentence(problem, 1)));
    edits.get(name)?.input.setAttribute("aria-invalid", String(problems.length > 0));
  }

  button.addEventListener("click", async () => {
    mark([]);
    if (edits.delete(name)) {
      body.replaceChildren(view);
      return offer("Edit");
    }
    const reply = await get(route, { field: name });
    if (reply.problems) return mark(reply.problems);
    if (edits.has(name)) return;
    const rows = Math.min(reply.text.split("\n").length, 8);
    const input = h("textarea", { rows, spellcheck: false, "aria-label": `${name} as JSON` });
    input.value = reply.text;
    edits.set(name, { input, original: input.value, mark });
    body.replaceChildren(input);
    offer("Revert");
    input.focus();
  });
  offer("Edit");
  return h("div", { class: "history-field" }, h("code", name), h("div", alert, body), button);
}

/** @param {Problem} problem @param {number} known How many steps of its place need no mention. */
function sentence({ at, message }, known) {
  return h("p", at.length > known ? `${at.join(".")}: ${message}` : message);
}
