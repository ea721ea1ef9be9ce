// A card for each place at which the open thread is paused.

import { replyText } from "./api.js";
import { h } from "./dom.js";
import { submittable } from "./form.js";
import { textBox } from "./form-fields.js";
import { focusIn } from "./form-groups.js";
import { parseExact } from "./form-json.js";
import { pathOfPause } from "./graph-model.js";
import { forget, keep, keptForm, recall } from "./run-drafts.js";
import { sendAnswer } from "./run-start.js";
import { state, watch } from "./store.js";
import { renderValue } from "./value.js";

/**
 * @typedef {object} Question
 * @property {string} id
 * @property {string[]} path
 * @property {unknown} payload
 * @property {boolean} takes_answer
 * @property {string | null} expect
 * @property {import("./form-schema.js").Schema | null} schema
 * @property {string | null} reason
 * @property {{id: string | null, name: string, arguments: string} | null} tool_call
 *
 * @typedef {(answer: unknown, form?: import("./form.js").Form) => Promise<void>} Send
 */

const PAGE = 20;

/** @param {HTMLElement} element */
export function mount(element) {
  /** @type {Map<string, HTMLElement>} A card stays while its question does, with its marks. */
  let cards = new Map();
  let room = PAGE;
  const more = h("button", { type: "button", class: "quiet" });
  more.addEventListener("click", () => {
    room += PAGE;
    draw();
  });

  function draw() {
    const { thread } = state;
    // The other questions are open again as soon as the node that got its answer has run.
    element.hidden = thread?.status === "running";
    if (element.hidden) return;
    /** @type {Question[]} */
    const questions = thread?.interrupts ?? [];
    /** @type {Question[] | undefined} */
    let exact;
    const earlier = cards;
    cards = new Map();
    for (const [index, question] of questions.slice(0, room).entries()) {
      const key = JSON.stringify([state.graphName, state.threadId, question]);
      let card = earlier.get(key);
      if (!card) {
        exact ??= /** @type {Question[]} */ (parseExact(replyText(thread)).interrupts);
        card = drawCard({ ...question, schema: exact[index].schema });
      }
      cards.set(key, card);
    }
    more.textContent = `Show more (${questions.length - room} left)`;
    const wanted = [...cards.values(), ...(questions.length > room ? [more] : [])];
    const isSame = wanted.every((card, index) => card === element.children[index]);
    if (!isSame || wanted.length !== element.children.length) element.replaceChildren(...wanted);
    // A long form may have pushed the top of the panel out of sight.
    if (exact && wanted[0] !== earlier.values().next().value) {
      wanted[0].scrollIntoView({ block: "nearest" });
    }
  }

  watch(["thread"], draw);
}

/** @param {Question} question */
function drawCard(question) {
  const key = JSON.stringify([state.graphName, state.threadId, question.id]);
  const graph = state.graph?.description;
  const place =
    (graph ? pathOfPause(graph, question) : question.path).join(" › ") || state.graphName;
  const title = question.tool_call ? "Approval" : question.takes_answer ? "Question" : "Paused";
  const refusal = h("p", { class: "form-problem", role: "alert" });

  /** @type {Send} */
  async function send(answer, form) {
    const problems = await sendAnswer(question.id, answer);
    if (!problems) return;
    refusal.textContent = form ? "" : problems.map((each) => each.message).join(" ");
    form?.markProblems(problems);
    if (problems.length === 0) for (const part of ["", ":reason"]) forget(key + part);
  }

  return h(
    "section",
    { class: "question", "aria-label": `${title} at ${place}` },
    h("h2", title, h("span", { class: "question-place" }, place)),
    question.reason && h("p", { class: "muted" }, `It asks again because ${question.reason}.`),
    !question.takes_answer && question.payload !== null && h("p", { class: "muted" }, "Its input:"),
    (question.takes_answer || question.payload !== null) && renderValue(question.payload),
    waysToAnswer(question, key, send),
    refusal,
  );
}

/** @param {Question} question @param {string} key @param {Send} send */
function waysToAnswer({ takes_answer, tool_call, schema, expect }, key, send) {
  if (!takes_answer) return h("p", { class: "muted" }, "Step or continue to go on.");
  if (tool_call) return approval(tool_call, key, send);
  if (!schema) {
    return h("p", { class: "muted" }, `JSON cannot give ${expect}, so only a program can answer.`);
  }
  if (schema.type === "boolean" && !("const" in schema)) {
    return actions(
      button("Yes", () => send(true), "primary"),
      button("No", () => send(false)),
    );
  }
  const form = keptForm(key, schema);
  return submitting("Answer", form.element, () => {
    const answer = form.read();
    if (answer !== undefined) send(answer, form);
  });
}

/** @param {NonNullable<Question["tool_call"]>} call @param {string} key @param {Send} send */
function approval(call, key, send) {
  const element = h("div");
  const choices = actions(
    button("Approve", () => send(true), "primary"),
    button("Edit", () => show(editing())),
    button("Decline", () => show(declining()), "danger"),
  );
  // Approve is out of sight during an edit, as it would run the call without that edit.
  const back = () => button("Back", () => show(choices), "quiet");

  /** @param {HTMLElement} part */
  function show(part) {
    element.replaceChildren(part);
    if (part === choices) choices.querySelectorAll("button")[1].focus();
    else focusIn(part.querySelector(".form-body") ?? part);
  }

  function editing() {
    const given = parseExact(call.arguments || "{}");
    const form = keptForm(key, schemaOfArguments(given), given);
    const submit = () => {
      const edited = form.read();
      if (edited === undefined) return;
      send({ id: call.id, name: call.name, arguments: JSON.stringify(edited) }, form);
    };
    return submitting("Approve as edited", form.element, submit, back());
  }

  function declining() {
    const props = { placeholder: "Reason, for the model (optional)" };
    const reason = textBox("input", "Reason", recall(`${key}:reason`) ?? "", props);
    reason.addEventListener("input", () => keep(`${key}:reason`, reason.value));
    return submitting("Decline the call", reason, () => send(reason.value.trim() || false), back());
  }

  element.append(choices);
  return element;
}

/**
 * A question does not have the tool's schema, so text gets a text box, and the rest is JSON.
 * @param {Record<string, unknown>} given
 */
function schemaOfArguments(given) {
  const properties = Object.entries(given).map(([name, value]) => [
    name,
    typeof value === "string" ? { type: "string" } : {},
  ]);
  return {
    type: "object",
    properties: Object.fromEntries(properties),
    required: Object.keys(given),
  };
}

/** @param {string} name @param {Element} body @param {() => unknown} act @param {Element} [other] */
function submitting(name, body, act, other) {
  const submit = h("button", { type: "submit", class: "primary" }, name);
  return submittable(act, body, actions(submit, other));
}

/** @param {...(Element | undefined)} buttons */
function actions(...buttons) {
  return h("div", { class: "run-actions" }, buttons);
}

/** @param {string} name @param {() => unknown} act @param {string} [look] */
function button(name, act, look) {
  // The second click of a double click would land on whatever has taken this button's place.
  const onclick = (/** @type {MouseEvent} */ event) => event.detail > 1 || act();
  return h("button", { type: "button", class: look, onclick }, name);
}
