// The Run tab: the graph's input as a form or a chat, and what the open thread gave.

import { replyText } from "./api.js";
import { h } from "./dom.js";
import { submittable } from "./form.js";
import { parseExact } from "./form-json.js";
import { createChat } from "./run-chat.js";
import { keep, keptForm, recall } from "./run-drafts.js";
import { isThreadBusy, startRun } from "./run-start.js";
import { state, watch } from "./store.js";
import { renderValue } from "./value.js";

const MOST_STREAMED = 20_000;

/** @param {HTMLElement} element */
export function mount(element) {
  const streamed = h("p", { class: "run-streamed" });
  const outcome = h("div", { class: "run-outcome" });
  const progress = h("div", { class: "run-progress" }, streamed, outcome);
  /** @type {{element: HTMLElement, draw(): void} | undefined} */
  let input;
  let isChat = false;
  let builtFor = "";
  let outcomeFor = "";

  function build() {
    const { graph, graphName } = state;
    const schema = graph?.runnable ? parseExact(replyText(graph)).input_schema : null;
    isChat = Boolean(graph?.chat) && !recall(`prefers-form:${graphName}`);
    // Most edits of the source leave the input's type alone, and so the focus stays where it is.
    const wanted = JSON.stringify([graphName, !graph, graph?.chat, isChat, schema]);
    if (wanted === builtFor) return;
    builtFor = wanted;
    if (!schema) {
      input = undefined;
      const why = "This graph cannot run until its problems are mended. Your input is kept.";
      element.replaceChildren(graph ? h("p", { class: "empty" }, why) : "");
      return;
    }
    input = isChat
      ? createChat(`chat:${graphName}`, progress)
      : createInput(`input:${graphName}`, schema, progress);
    const other = isChat ? "Use a form" : "Use the chat";
    const toggle = h("button", { type: "button", class: "quiet", onclick: switchInput }, other);
    const title = h("h2", isChat ? "Chat" : "Input");
    element.replaceChildren(
      h("div", { class: "run-title" }, title, graph.chat && toggle),
      input.element,
    );
    drawThread();
  }

  function switchInput() {
    keep(`prefers-form:${state.graphName}`, isChat);
    build();
    element.querySelector("button")?.focus();
  }

  function drawThread() {
    input?.draw();
    const { thread } = state;
    const wanted = JSON.stringify([thread?.id, thread?.status, thread?.revision, isChat]);
    drawStreamed();
    if (wanted === outcomeFor) return;
    outcomeFor = wanted;
    outcome.replaceChildren(...outcomeOf(thread, isChat));
    // It is below the form, which may be long. A person who is typing there is left alone.
    const isTyping = element.querySelector(":is(input, textarea):focus");
    if (outcome.firstChild && !isTyping) outcome.scrollIntoView({ block: "nearest" });
  }

  function drawStreamed() {
    const status = state.thread?.status;
    // The output has all of that text, and so have the messages of a chat that is paused.
    const isShown = status && status !== "finished" && !(isChat && status === "paused");
    const text = isShown ? (state.trace?.text ?? "") : "";
    const tail = text.length > MOST_STREAMED ? `…${text.slice(-MOST_STREAMED)}` : text;
    if (streamed.textContent !== tail) streamed.textContent = tail;
    streamed.hidden = !text && status !== "running";
    streamed.dataset.status = status ?? "";
  }

  watch(["graph"], build);
  watch(["thread", "threadId"], drawThread);
  watch(["trace"], drawStreamed);
}

/** @param {any} thread @param {boolean} isChat @returns {HTMLElement[]} */
function outcomeOf(thread, isChat) {
  if (thread?.status === "failed") {
    const error = thread.error ?? "The process ended in the middle of this run.";
    const next = [...new Set(thread.next)].join(", ") || "the last step";
    const hint = h("p", { class: "muted" }, `Continue tries ${next} again.`);
    return [h("h2", "Error"), h("pre", { class: "run-error", role: "alert" }, error), hint];
  }
  if (thread?.status === "cancelled") {
    return [h("p", { class: "muted" }, "The run was cancelled. Continue takes it up again.")];
  }
  if (thread?.status !== "finished") return [];
  if (isChat && thread.messages?.length) {
    return [h("details", h("summary", { class: "muted" }, "Output"), renderValue(thread.output))];
  }
  return [h("h2", "Output"), renderValue(thread.output)];
}

/**
 * @param {string} key Where its draft is kept.
 * @param {import("./form-schema.js").Schema} schema
 * @param {HTMLElement} progress
 */
function createInput(key, schema, progress) {
  const form = keptForm(key, schema);
  const sameThread = h("input", { type: "checkbox" });
  const choice = h("label", { class: "run-same" }, sameThread, "Run in the open thread");
  const buttons = h(
    "div",
    { class: "run-actions" },
    h("button", { type: "submit", class: "primary", title: "Ctrl+Enter" }, "Run"),
    h("button", { type: "button", onclick: () => run(true) }, "Start paused"),
  );

  /** @param {boolean} isStep */
  async function run(isStep) {
    const input = form.read();
    if (input === undefined) return;
    const threadId = sameThread.checked ? state.threadId : null;
    const problems = await startRun({ input }, threadId, isStep);
    if (problems) form.markProblems(problems);
  }

  function draw() {
    if (state.threadId === null) sameThread.checked = false;
    const hasState = state.threadId !== null && !isThreadBusy() && state.thread.state !== null;
    choice.hidden = !(hasState || sameThread.checked);
  }

  const fields = submittable(() => run(false), form.element, buttons, choice);
  return { element: h("div", fields, progress), draw };
}
