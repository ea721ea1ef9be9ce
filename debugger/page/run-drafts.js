// What a person has typed, kept over a reload of the graph or of the page.

import { createForm } from "./form.js";

/** @type {Map<string, unknown>} It also has what is too large for the browser's storage. */
const drafts = new Map();

/** @param {string} key @returns {any} */
export function recall(key) {
  return drafts.get(key) ?? JSON.parse(sessionStorage.getItem(`draft:${key}`) ?? "null");
}

/** @param {string} key @param {unknown} draft */
export function keep(key, draft) {
  drafts.set(key, draft);
  try {
    sessionStorage.setItem(`draft:${key}`, JSON.stringify(draft));
  } catch {
    // The storage is full, and an older draft must not come back in place of this one.
    sessionStorage.removeItem(`draft:${key}`);
  }
}

/** @param {string} key */
export function forget(key) {
  drafts.delete(key);
  sessionStorage.removeItem(`draft:${key}`);
}

/**
 * A form that starts with what was last typed under this key.
 * @param {string} key
 * @param {import("./form-schema.js").Schema} schema
 * @param {unknown} [value] What it starts with otherwise.
 */
export function keptForm(key, schema, value) {
  const form = createForm(schema, value, recall(key) ?? undefined);
  for (const type of ["input", "change"]) {
    form.element.addEventListener(type, () => keep(key, form.draft()));
  }
  return form;
}
