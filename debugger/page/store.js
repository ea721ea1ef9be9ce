/** What the panels share. They read `state`, change it with `set`, and follow it with `watch`. */

/** @typedef {string[]} Path */
/** @typedef {null | {path: Path, turn?: any}} Selection */
/**
 * @typedef {object} State
 * @property {{name: string, ok: boolean}[]} graphs
 * @property {string | null} graphName
 * @property {any} graph The server's account of the graph, or null until it has come.
 * @property {string | null} threadId
 * @property {any} thread The server's account of the thread, or null until it has come.
 * @property {any} trace What has run in the thread, or null.
 * @property {Selection} selection
 * @property {Path[]} breakpoints
 */

/** @type {State} */
export const state = {
  graphs: [],
  graphName: null,
  graph: null,
  threadId: null,
  thread: null,
  trace: null,
  selection: null,
  breakpoints: [],
};

/** @type {Set<{keys: (keyof State)[], fn: (state: State) => unknown}>} */
const watchers = new Set();

/**
 * Changes the state, and calls the watchers of each key that now holds another object or value.
 * What belonged to a graph or a thread is dropped with it, so no panel shows a mix of two.
 * @param {Partial<State>} changes
 */
export function set(changes) {
  const before = { ...state };
  if (changes.graphName !== undefined && changes.graphName !== state.graphName) {
    Object.assign(state, { graph: null, threadId: null, thread: null, trace: null });
    state.selection = null;
    state.breakpoints = JSON.parse(sessionStorage.getItem(breakpointsKey(changes)) ?? "[]");
  }
  if (changes.threadId !== undefined && changes.threadId !== state.threadId) {
    Object.assign(state, { thread: null, trace: null });
    if (state.selection?.turn !== undefined) state.selection = null;
  }
  Object.assign(state, changes);
  if (changes.breakpoints) {
    sessionStorage.setItem(breakpointsKey(state), JSON.stringify(changes.breakpoints));
  }
  const due = [...watchers].filter(({ keys }) => keys.some((key) => state[key] !== before[key]));
  for (const { fn } of due) call(fn);
}

/**
 * Calls `fn` now, and after each change of one of `keys`. Returns a function that stops this.
 * @param {(keyof State)[]} keys
 * @param {(state: State) => unknown} fn
 */
export function watch(keys, fn) {
  const watcher = { keys, fn };
  watchers.add(watcher);
  call(fn);
  return () => watchers.delete(watcher);
}

/**
 * Gives a node's path as a key for a map.
 * @param {readonly unknown[]} path
 */
export function pathKey(path) {
  return JSON.stringify(path);
}

/** @param {Partial<State>} of */
function breakpointsKey(of) {
  return `breakpoints:${of.graphName}`;
}

/**
 * A fault in one panel must not leave the others out of date.
 * @param {(state: State) => unknown} fn
 */
function call(fn) {
  try {
    fn(state);
  } catch (error) {
    reportError(error);
  }
}
