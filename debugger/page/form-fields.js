// The fields of a form that hold one value each.

import { h } from "./dom.js";
import { digits, holds, parseExact, Unparsed } from "./form-json.js";

/**
 * @typedef {object} Field
 * @property {HTMLElement} element
 * @property {(fault: Fault) => any} read Gives what is there, and reports what cannot be sent.
 * @property {(step: string) => Field | undefined} [child] The field at one step of a path.
 *
 * @typedef {(element: HTMLElement, message: string) => void} Fault
 * @typedef {import("./form-schema.js").Schema} Schema
 */

const INTEGER = /^-?(0|[1-9]\d*)$/;
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i;

// The browser's own pickers for these have no time zone and no microseconds.
/** @type {Record<string, string>} */
const EXAMPLES = {
  "date-time": "2030-01-31T09:30:00Z",
  time: "09:30:00",
  duration: "PT1H30M",
};

/**
 * @param {Node} control
 * @param {(fault: (message: string) => void) => unknown} read
 * @returns {Field}
 */
function field(control, read) {
  const element = h("div", { class: "form-field" }, control);
  return { element, read: (fault) => read((message) => fault(element, message)) };
}

/**
 * @param {"input" | "textarea"} tag
 * @param {string} label
 * @param {string} text
 * @param {Record<string, string>} [props]
 */
export function textBox(tag, label, text, props = {}) {
  const box = /** @type {HTMLInputElement} */ (
    h(tag, { "aria-label": label, autocomplete: "off", spellcheck: "false", ...props })
  );
  box.value = text;
  return box;
}

/**
 * A list to pick from, whose `value` is the index of the choice, or empty before one is made.
 * @param {string} label
 * @param {string[]} names
 * @param {number} chosen
 */
export function picker(label, names, chosen) {
  const options = names.map((name, index) => h("option", { value: String(index) }, name));
  if (chosen < 0) options.unshift(h("option", { value: "" }, "Choose…"));
  const select = /** @type {HTMLSelectElement} */ (
    h("select", { "aria-label": label }, ...options)
  );
  select.value = chosen < 0 ? "" : String(chosen);
  return select;
}

/** @param {Schema} schema @param {unknown} value @param {string} label */
export function textField(schema, value, label) {
  const text = typeof value === "string" ? value : "";
  const placeholder = EXAMPLES[schema.format] ?? "";
  const box =
    schema.format === "date"
      ? textBox("input", label, text, { type: "date", max: "9999-12-31" })
      : textBox("textarea", label, text, { rows: "1", placeholder });
  return field(box, (fault) => {
    if (schema.format === "date" && !box.value) fault("Enter a whole date.");
    return box.value;
  });
}

/**
 * A text box, since a number box gives no way to tell a slip from an empty value.
 * @param {Schema} schema @param {unknown} value @param {string} label
 */
export function numberField(schema, value, label) {
  const isWhole = schema.type === "integer";
  const given = typeof value === "string" ? value : (JSON.stringify(value) ?? "");
  const box = textBox("input", label, given);
  return field(box, (fault) => {
    const text = box.value.trim();
    if (!(isWhole ? INTEGER : NUMBER).test(text)) {
      fault(isWhole ? "Enter a whole number, such as 42." : "Enter a number, such as 0.5.");
      return text;
    }
    const isLost = !Number.isFinite(+text) || (+text === 0 && /^[^e]*[1-9]/i.test(text));
    if (!isWhole && isLost) fault("A float cannot hold this number.");
    return digits(schema.needsPoint && INTEGER.test(text) ? `${text}.0` : text);
  });
}

/** @param {unknown[]} choices @param {unknown} value @param {string} label */
export function choiceField(choices, value, label) {
  const isText = choices.every((choice) => choice && typeof choice === "string");
  const names = choices.map((choice) => (isText ? String(choice) : JSON.stringify(choice)));
  const chosen = choices.length === 1 ? 0 : choices.findIndex((choice) => holds(choice, value));
  const select = picker(label, names, chosen);
  return field(select, (fault) => {
    if (select.value) return choices[Number(select.value)];
    fault("Choose a value.");
    return undefined;
  });
}

/** The one value of `None` needs no control. */
export function nullField() {
  return field(document.createTextNode(""), () => null);
}

/**
 * Any value, as JSON.
 * @param {string} text @param {string} label
 * @returns {Field & {box: HTMLInputElement}}
 */
export function jsonField(text, label) {
  const box = textBox("textarea", label, text, { class: "form-json", placeholder: "JSON" });
  const made = field(box, (fault) => {
    try {
      return parseExact(box.value);
    } catch (error) {
      const hint = 'Enter JSON, such as "text" in quotes, 42 or {"key": true}.';
      fault(box.value.trim() ? `${/** @type {Error} */ (error).message}. ${hint}` : hint);
      return box.value.trim() ? new Unparsed(box.value) : undefined;
    }
  });
  return { ...made, box };
}
