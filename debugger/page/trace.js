/** Follows the open thread, and keeps `state.trace` up to date. */

import { get, RequestFailed, threadPath } from "./api.js";
import { drawnPath } from "./graph-model.js";
import { pathKey, set, state, watch } from "./store.js";

/** @typedef {"running" | "finished" | "failed" | "paused" | "cancelled"} Status */
/**
 * One visit of a node, or a whole run if it has no parent. It is a new object after each change.
 * @typedef {object} Turn
 * @property {number} id Its index in `turns`.
 * @property {string} key Names it within its run, over reloads of the server too.
 * @property {number} revision Grows when `loadTurn` may give something new.
 * @property {number | null} parent
 * @property {string[]} path
 * @property {string[]} drawnAt Its path in the drawing, which differs inside an agent's tools.
 * @property {Status} status
 * @property {number} lap
 * @property {number | null} item
 * @property {number} attempts
 * @property {number | null} seconds
 * @property {boolean} cached Whether its result came from its cache.
 * @property {boolean} partly_timed Whether it ran for longer than `seconds`.
 * @property {number | null} tokens Those of the turns inside it included.
 * @property {string} text
 * @property {[string[], string[]][]} routed
 */
/**
 * `turns` covers every run of the thread, and the rest only the latest.
 * @typedef {object} Trace
 * @property {Turn[]} turns
 * @property {Map<string, {status: Status, runs: number}>} nodes
 * @property {Map<string, Set<string>>} routed
 * @property {string} text
 * @property {boolean} cutShort Whether the thread has more turns than the server lists.
 */

const BUSY_MILLISECONDS = 100;
const IDLE_MILLISECONDS = 1500;

/** What has been read of one thread. */
class Reader {
  path = threadPath();
  epoch = "";
  after = 0;
  /** @type {Turn[]} */
  turns = [];
  /** The epoch to which the ids in `state.trace` belong. */
  shownEpoch = "";
  isDue = false;
  wake = () => {};

  async follow() {
    while (reader === this) {
      this.isDue = false;
      try {
        if (state.graph?.runnable) await this.read();
      } catch (error) {
        if (!(error instanceof RequestFailed)) reportError(error);
      }
      const isBusy = state.thread?.status === "running" || this.hasRunningRun();
      await new Promise((resolve) => {
        this.wake = () => resolve(null);
        setTimeout(resolve, isBusy || this.isDue ? BUSY_MILLISECONDS : IDLE_MILLISECONDS);
      });
    }
  }

  hasRunningRun() {
    return latestRun(this.turns)?.status === "running";
  }

  /** A page may name a parent that a later page brings, so all are read before any is shown. */
  async read() {
    const drawn = pathFinder();
    let page;
    do {
      page = await get(`${this.path}/events`, { after: this.after, epoch: this.epoch });
      if (reader !== this) return;
      if (page.epoch !== this.epoch) this.turns = [];
      this.epoch = page.epoch;
      this.after = page.after;
      for (const turn of page.turns) this.turns[turn.id] = { ...turn, drawnAt: drawn(turn.path) };
    } while (page.more);
    if (page.turns.length > 0 || this.epoch !== this.shownEpoch) this.show(page.cut_short);
  }

  /** @param {boolean} cutShort */
  show(cutShort) {
    const turns = [...this.turns];
    const selection = this.epoch === this.shownEpoch ? state.selection : selectionAmong(turns);
    this.shownEpoch = this.epoch;
    set({ trace: { turns, cutShort, ...progressOf(turns) }, selection });
  }
}

/** Gives `drawnPath` for the open graph, worked out once for the many turns of a path. */
function pathFinder() {
  const graph = state.graph?.description;
  /** @type {Map<string, string[]>} */
  const known = new Map();
  return (/** @type {string[]} */ path) => {
    const key = pathKey(path);
    const found = known.get(key) ?? (graph ? drawnPath(graph, path) : path);
    known.set(key, found);
    return found;
  };
}

/** @type {Reader | null} */
let reader = null;

watch(["graphName", "threadId"], () => {
  reader = state.threadId === null ? null : new Reader();
  reader?.follow();
});

watch(["graph", "thread"], () => {
  if (!reader) return;
  reader.isDue = true;
  reader.wake();
});

/**
 * Gets the values of a turn, or null if the server has read the thread again since.
 * @param {number} id
 * @returns {Promise<any>}
 */
export async function loadTurn(id) {
  return reader && get(`${reader.path}/turns/${id}`, { epoch: reader.shownEpoch });
}

/**
 * The turns of a run follow its root, up to the next root.
 * @param {Turn[]} turns
 * @param {number} [from]
 */
function latestRun(turns, from = turns.length - 1) {
  for (let id = from; id >= 0; id--) {
    if (turns[id]?.parent === null) return turns[id];
  }
  return undefined;
}

/**
 * A thread that was read again may number its turns otherwise, so the selected one is found anew.
 * @param {Turn[]} turns
 */
function selectionAmong(turns) {
  const { selection, trace } = state;
  if (selection?.turn === undefined || !trace) return selection;
  const runKey = latestRun(trace.turns, selection.turn)?.key;
  const key = trace.turns[selection.turn]?.key;
  const run = turns.find((turn) => turn.parent === null && turn.key === runKey);
  const same = run && turns.slice(run.id).find((turn) => turn.key === key);
  const isFound = same && latestRun(turns, same.id) === run;
  return isFound ? { path: same.drawnAt, turn: same.id } : { path: selection.path };
}

/**
 * How each node stands in the latest run.
 * @param {Turn[]} turns
 */
function progressOf(turns) {
  const run = latestRun(turns);
  /** @type {Trace["nodes"]} */
  const nodes = new Map();
  for (const { drawnAt, status } of run ? turns.slice(run.id) : []) {
    const key = pathKey(drawnAt);
    const node = nodes.get(key) ?? { status, runs: 0 };
    nodes.set(key, node);
    node.runs += 1;
    if (urgency(status, run) >= urgency(node.status, run)) node.status = status;
  }
  const drawn = pathFinder();
  const routed = new Map(
    run?.routed.map(([path, targets]) => [pathKey(drawn(path)), new Set(targets)]),
  );
  return { nodes, routed, text: run?.text ?? "" };
}

/**
 * Of a node's turns the latest speaks for it, unless another still runs, waits, or failed the run.
 * @param {Status} status
 * @param {Turn | undefined} run
 */
function urgency(status, run) {
  if (status === "running") return 3;
  if (status === "failed" && run?.status === "failed") return 2;
  return status === "paused" ? 1 : 0;
}
