/** Keeps the graphs and the open thread up to date, by short requests. */

import { get, graphPath, RequestFailed, refreshThread } from "./api.js";
import { set, state, watch } from "./store.js";

const STATUS_MILLISECONDS = 400;
const THREAD_MILLISECONDS = 200;

/** @type {unknown} */
let version;
/** @type {unknown} */
let versionOfGraph;

/** Resolves once the server has named its graphs. */
export function followServer() {
  watch(["graphName"], refreshGraph);
  watch(["graph", "threadId"], refreshThread);
  // Another tab may have run the thread on.
  addEventListener("focus", refreshThread);
  repeat(THREAD_MILLISECONDS, async () => {
    if (state.thread === null || state.thread.status === "running") await refreshThread();
  });
  return new Promise((resolve) => {
    repeat(STATUS_MILLISECONDS, async () => {
      const status = await get("/dev/status");
      if (status.version !== version) {
        version = status.version;
        set({ graphs: status.graphs });
        resolve(undefined);
      }
      if (state.graph === null || versionOfGraph !== version) await refreshGraph();
    });
  });
}

async function refreshGraph() {
  if (state.graphName === null) return;
  const asked = { path: graphPath(), version };
  const graph = await get(asked.path);
  if (asked.path !== graphPath() || asked.version !== version) return;
  if (state.graph !== null && versionOfGraph === version) return;
  versionOfGraph = version;
  set({ graph });
}

/**
 * @param {number} milliseconds
 * @param {() => Promise<void>} work
 */
async function repeat(milliseconds, work) {
  for (;;) {
    let wait = milliseconds;
    try {
      await work();
    } catch (error) {
      if (!(error instanceof RequestFailed)) reportError(error);
      wait = 2000;
    }
    await new Promise((resolve) => setTimeout(resolve, wait));
  }
}
