/** Requests to the server. One that fails is told of in a banner, and throws `RequestFailed`. */

import { abandonThread, token } from "./address.js";
import { showConnection, showNotice } from "./banner.js";
import { set, state } from "./store.js";

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/** The person has already been told of this failure, so a caller need not catch it. */
export class RequestFailed extends Error {}

addEventListener("unhandledrejection", (event) => {
  if (event.reason instanceof RequestFailed) event.preventDefault();
});

/** The route of the chosen graph. */
export function graphPath() {
  return `/dev/graphs/${encodeURIComponent(state.graphName ?? "")}`;
}

/**
 * The route of a thread of the chosen graph, by default the open one.
 * @param {string | null} [id]
 */
export function threadPath(id = state.threadId) {
  return `${graphPath()}/threads/${encodeURIComponent(id ?? "")}`;
}

/**
 * Gets JSON. Entries of `query` that are null or undefined are left out.
 * @param {string} path
 * @param {Query} [query]
 * @returns {Promise<any>}
 */
export async function get(path, query = {}) {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value !== null && value !== undefined) search.set(name, String(value));
  }
  return parse(await request("GET", search.size ? `${path}?${search}` : path));
}

/**
 * Posts JSON, and gives the JSON of the reply, or null if it is empty.
 * @param {string} path
 * @param {unknown} [body]
 * @returns {Promise<any>}
 */
export async function post(path, body = {}) {
  return JSON.parse((await request("POST", path, JSON.stringify(body))) || "null");
}

/** @type {WeakMap<object, string>} */
const replyTexts = new WeakMap();

/**
 * The text that `state.thread`, or a reply of `get`, was parsed from. Its numbers are exact.
 * @param {object} reply
 */
export function replyText(reply) {
  return /** @type {string} */ (replyTexts.get(reply));
}

/** @param {string} text */
function parse(text) {
  const reply = JSON.parse(text);
  if (reply instanceof Object) replyTexts.set(reply, text);
  return reply;
}

let threadsAsked = 0;
let newestAnswered = 0;

/** Fetches the open thread. `state.thread` becomes a new object only if the thread has changed. */
export async function refreshThread() {
  if (state.threadId === null || !state.graph?.runnable) return;
  const path = threadPath();
  const number = ++threadsAsked;
  const text = await request("GET", path);
  if (path !== threadPath() || number < newestAnswered) return;
  newestAnswered = number;
  if (state.thread !== null && replyText(state.thread) === text) return;
  const thread = parse(text);
  if (thread.problems) {
    abandonThread(thread.problems[0].message);
  } else {
    set({ thread });
  }
}

/**
 * @param {string} method
 * @param {string} path
 * @param {string} [body]
 */
async function request(method, path, body) {
  const headers = { Authorization: `Bearer ${token()}`, "Content-Type": "application/json" };
  let reply;
  let text;
  try {
    reply = await fetch(path, { method, headers, body, cache: "no-store" });
    text = await reply.text();
  } catch (cause) {
    showConnection("The server does not answer. Start edgewise dev again if it has stopped.");
    throw new RequestFailed("The server does not answer.", { cause });
  }
  if (reply.status === 401) {
    const message = "This page's token is out of date. Open the address that edgewise dev printed.";
    showConnection(message);
    throw new RequestFailed(message);
  }
  showConnection(null);
  if (!reply.ok) {
    const message = `The server refused a request (${reply.status}): ${text.slice(0, 400)}`;
    showNotice(message);
    throw new RequestFailed(message);
  }
  return text;
}
