/** The line under the header that tells of trouble which belongs to no panel. */

import { byId, h } from "./dom.js";

/**
 * Says what is wrong with the connection to the server, or with null, that nothing is.
 * @param {string | null} message
 */
export function showConnection(message) {
  const banner = byId("connection");
  // A screen reader would repeat the message each time that it was written.
  if (banner.textContent !== (message ?? "")) banner.textContent = message;
}

/**
 * Shows a message until it is dismissed, or with null, takes it away.
 * @param {string | null} message
 */
export function showNotice(message) {
  const dismiss = h("button", { class: "quiet", onclick: () => showNotice(null) }, "Dismiss");
  byId("notice").replaceChildren(...(message === null ? [] : [h("span", message), dismiss]));
}
