// Starting and resuming runs, for the input, the questions and the controls.

import { get, graphPath, post, refreshThread, threadPath } from "./api.js";
import { set, state, watch } from "./store.js";

/** @typedef {import("./form.js").Problem} Problem */

const VERDICT_MILLISECONDS = 250;

let isSending = false;
/** @type {string | null} The thread that a person is stepping through. */
let stepped = null;

/**
 * Start a run with the graph's breakpoints, and open its thread. Gives the server's refusals,
 * or null if an earlier request is still on its way, so that a double click starts one run.
 * @param {{input: unknown} | {chat: string} | {resume: {answers?: object}}} what
 * @param {string | null} threadId
 * @param {boolean} isStep Whether to pause before every node.
 * @returns {Promise<Problem[] | null>}
 */
export async function startRun(what, threadId, isStep) {
  if (isSending) return null;
  isSending = true;
  try {
    const path = graphPath();
    const body = { ...what, thread_id: threadId, pause_before: isStep || state.breakpoints };
    const reply = await post(`${path}/runs`, body);
    if (path === graphPath()) {
      if (!reply.problems) {
        stepped = isStep ? reply.thread_id : null;
        if (threadId === null) set({ threadId: reply.thread_id });
      }
      await threadShown();
    }
    return reply.problems ?? [];
  } finally {
    isSending = false;
  }
}

/** Refresh the thread. A poll may show it first, and its buttons must work from that moment. */
async function threadShown() {
  const before = state.thread;
  let stop = () => true;
  const changed = new Promise((resolve) => {
    stop = watch(["thread"], () => state.thread !== before && resolve(undefined));
  });
  await Promise.race([changed, refreshThread()]).finally(stop);
}

/**
 * Answer one question of the open thread. A person who was stepping goes on by one step.
 * A node may be slow to come back to its question and refuse, so this lasts as long as the run.
 * @param {string} id
 * @param {unknown} answer
 */
export async function sendAnswer(id, answer) {
  const path = threadPath();
  const resume = { answers: { [id]: answer } };
  const problems = await startRun({ resume }, state.threadId, stepped === state.threadId);
  if (problems?.length !== 0) return problems;
  for (;;) {
    const verdict = await get(`${path}/verdict`, { question: id });
    // The card is out of sight, and takes no focus, until the thread is shown as paused.
    if (verdict.problems?.length) await refreshThread();
    if (verdict.problems) return /** @type {Problem[]} */ (verdict.problems);
    await new Promise((resolve) => setTimeout(resolve, VERDICT_MILLISECONDS));
  }
}

/** Whether the open thread must finish its run before it takes a new input. */
export function isThreadBusy() {
  return state.threadId !== null && ["running", "paused", undefined].includes(state.thread?.status);
}
