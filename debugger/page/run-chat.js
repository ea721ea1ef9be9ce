// The conversation of the open thread, and the box that adds to it.

import { h } from "./dom.js";
import { submittable } from "./form.js";
import { textBox } from "./form-fields.js";
import { keep, recall } from "./run-drafts.js";
import { isThreadBusy, startRun } from "./run-start.js";
import { set, state } from "./store.js";
import { renderValue } from "./value.js";

/**
 * Make the chat of one graph. `draw` brings it up to date with the thread.
 * @param {string} key Where its draft is kept.
 * @param {HTMLElement} progress What stands under the last message: streamed text, or an error.
 */
export function createChat(key, progress) {
  const messages = h("div", { class: "chat-messages", role: "log", "aria-label": "Conversation" });
  const empty = h("p", { class: "empty" }, "Send a message to start a conversation.");
  const scroller = h("div", { class: "chat-scroller" }, h("div", empty, messages, progress));
  const box = textBox("textarea", "Message", recall(key) ?? "", { rows: "2" });
  const refusal = h("p", { class: "form-problem", role: "alert" });
  const submit = h("button", { type: "submit", class: "primary" }, "Send");
  const step = h("button", { type: "button", onclick: () => send(true) }, "Start paused");
  const fresh = h("button", { type: "button", class: "quiet", onclick: startAfresh }, "New chat");
  const buttons = h("div", { class: "run-actions" }, submit, step, fresh);
  const composer = submittable(() => send(false), box, refusal, buttons);
  /** @type {string[]} The JSON of each message that is drawn. */
  let drawn = [];
  /** @type {string | null} */
  let drawnThread = null;

  /** @param {boolean} isStep */
  async function send(isStep) {
    const text = box.value;
    if (!text.trim() || isThreadBusy()) return;
    const problems = await startRun({ chat: text }, state.threadId, isStep);
    if (!problems) return;
    refusal.textContent = problems.map((each) => each.message).join(" ");
    if (problems.length === 0 && box.value.startsWith(text)) {
      box.value = box.value.slice(text.length);
      keep(key, box.value);
    }
    box.focus();
  }

  function startAfresh() {
    set({ threadId: null });
    box.focus();
  }

  function draw() {
    if (drawnThread !== state.threadId) refusal.textContent = "";
    drawnThread = state.threadId;
    /** @type {unknown[]} */
    const now = state.thread?.messages ?? [];
    const texts = now.map((message) => JSON.stringify(message));
    // A message that is unchanged stays, with what a person has opened or selected in it.
    let same = 0;
    while (same < texts.length && texts[same] === drawn[same]) same++;
    for (const stale of [...messages.children].slice(same)) stale.remove();
    messages.append(...now.slice(same).map((message) => renderValue(message)));
    drawn = texts;
    empty.hidden = state.threadId !== null;
    fresh.hidden = state.threadId === null;
    submit.disabled = step.disabled = isThreadBusy();
    box.placeholder = state.thread?.status === "paused" ? "The run is paused" : "Message";
  }

  box.addEventListener("input", () => keep(key, box.value));
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send(false);
  });
  return { element: h("div", { class: "chat" }, scroller, composer), draw };
}
