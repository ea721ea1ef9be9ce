// The nodes that a run pauses before.

import { placeAt } from "./graph-model.js";
import { pathKey, set, state } from "./store.js";

/** @import {Graph, Path} from "./graph-model.js" */

/** @param {Path} path */
export function hasBreakpoint(path) {
  return state.breakpoints.some((other) => pathKey(other) === pathKey(path));
}

/** @param {Path} path */
export function toggleBreakpoint(path) {
  const others = state.breakpoints.filter((other) => pathKey(other) !== pathKey(path));
  set({ breakpoints: hasBreakpoint(path) ? others : [...others, path] });
}

/** Forget the breakpoints of nodes that an edit has removed. @param {Graph} graph */
export function dropLostBreakpoints(graph) {
  const breakpoints = state.breakpoints.filter((path) => placeAt(graph, path)?.canPause);
  if (breakpoints.length < state.breakpoints.length) set({ breakpoints });
}
