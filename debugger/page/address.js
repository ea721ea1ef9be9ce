/** The address bar names the graph and the thread, so reload, back and forward all work. */

import { showNotice } from "./banner.js";
import { set, state, watch } from "./store.js";

/** No route could name a thread whose id is not like this. */
const THREAD_ID = /^(?!\.\.?$)[^/\p{Cc}]{1,200}$/u;

/** The token that the server asks for, or null if this browser was never given one. */
export function token() {
  return localStorage.getItem("token");
}

/** Moves the token out of the address, where it would be copied along with a link. */
export function takeToken() {
  const address = new URL(location.href);
  const given = address.searchParams.get("token");
  if (given === null) return;
  // Storage belongs to one port, and is shared by its tabs. A cookie would go to every port.
  localStorage.setItem("token", encodeURIComponent(given));
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

/** Keeps the address and the state in step. The graphs must be known by now. */
export function followAddress() {
  openAddress();
  addEventListener("popstate", openAddress);
  watch(["graphs"], () => {
    if (!isServed(state.graphName)) openAddress();
  });
  watch(["graphName", "threadId"], () => {
    document.title = state.graphName ? `${state.graphName} · edgewise` : "edgewise";
    if (location.search === search(state)) return;
    showNotice(null);
    history.pushState(null, "", `/${search(state)}`);
  });
}

/**
 * Leaves a thread that does not exist. The address is replaced, or "back" would return to it.
 * @param {string} reason
 */
export function abandonThread(reason) {
  replace({ graphName: state.graphName, threadId: null });
  showNotice(reason);
}

/** @typedef {{graphName: string | null, threadId: string | null}} Place */

function openAddress() {
  const query = new URLSearchParams(location.search);
  const graphName = query.get("graph");
  if (isServed(graphName)) {
    const threadId = query.get("thread") || null;
    const isFit = threadId === null || THREAD_ID.test(threadId);
    replace({ graphName, threadId: isFit ? threadId : null });
    showNotice(isFit ? null : "This thread does not exist.");
  } else {
    replace({ graphName: state.graphs[0]?.name ?? null, threadId: null });
    if (graphName !== null) showNotice(`No graph named “${graphName}” is being served.`);
  }
}

/** @param {string | null} graphName */
function isServed(graphName) {
  return state.graphs.some(({ name }) => name === graphName);
}

/** @param {Place} place */
function replace(place) {
  history.replaceState(null, "", `/${search(place)}`);
  set(place);
}

/** @param {Place} place */
function search({ graphName, threadId }) {
  if (graphName === null) return "";
  const query = new URLSearchParams({ graph: graphName });
  if (threadId !== null) query.set("thread", threadId);
  return `?${query}`;
}
