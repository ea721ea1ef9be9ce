// The open thread's status, and the buttons that step, continue, pause and cancel its run.

import { post, refreshThread, threadPath } from "./api.js";
import { showNotice } from "./banner.js";
import { h } from "./dom.js";
import { startRun } from "./run-start.js";
import { state, watch } from "./store.js";

/** @param {HTMLElement} element */
export function mount(element) {
  const status = h("span", { class: "badge", role: "status" });
  const step = button("Step", "Run the next node, then pause", () => resume(true));
  const proceed = button("Continue", "Run to the next breakpoint", () => resume(false));
  const pause = button("Pause", "Let the running nodes finish, then pause", () => stop("pause"));
  const cancel = button("Cancel", "Stop the running nodes now", () => stop("cancel"));
  element.append(status, step, proceed, pause, cancel);
  /** @type {"pause" | "cancel" | null} A run takes a moment to notice that it should stop. */
  let asked = null;

  function draw() {
    const { thread } = state;
    const isRunning = thread?.status === "running";
    if (!isRunning) asked = null;
    status.hidden = !thread;
    status.dataset.status = thread?.status ?? "";
    const text = asked ? { pause: "pausing", cancel: "cancelling" }[asked] : (thread?.status ?? "");
    if (status.textContent !== text) status.textContent = text;
    enable(step, canResume(thread));
    enable(proceed, canResume(thread));
    enable(pause, isRunning && !asked);
    enable(cancel, isRunning && asked !== "cancel");
  }

  /** @param {"pause" | "cancel"} how */
  async function stop(how) {
    const path = threadPath();
    const reply = await post(`${path}/${how}`);
    tell(reply.problems);
    if (reply.requested && path === threadPath()) asked = how;
    draw();
    await refreshThread();
  }

  watch(["thread", "graph"], draw);
}

/** A thread whose every pause is a question goes on only with an answer. @param {any} thread */
function canResume(thread) {
  if (!state.graph?.runnable || !["paused", "failed", "cancelled"].includes(thread?.status)) {
    return false;
  }
  /** @type {{takes_answer: boolean}[]} */
  const pauses = thread.interrupts;
  return pauses.length === 0 || pauses.some((each) => !each.takes_answer);
}

/** @param {boolean} isStep */
async function resume(isStep) {
  tell(await startRun({ resume: {} }, state.threadId, isStep));
}

/** @param {import("./form.js").Problem[] | null | undefined} problems */
function tell(problems) {
  if (problems?.length) showNotice(problems.map((each) => each.message).join(" "));
}

/** @param {string} name @param {string} title @param {() => unknown} act */
function button(name, title, act) {
  const made = h("button", { type: "button", title }, name);
  made.addEventListener("click", () => made.ariaDisabled === "true" || act());
  return made;
}

/**
 * A button that is `disabled` loses the focus, so a keyboard could not step twice.
 * @param {HTMLElement} element @param {boolean} isEnabled
 */
function enable(element, isEnabled) {
  element.ariaDisabled = String(!isEnabled);
}
