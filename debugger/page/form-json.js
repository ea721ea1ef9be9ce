// JSON that reaches Python as it was written. JavaScript's own values would round a large
// integer, turn 1.0 into 1, sort keys that look like numbers, and drop a repeated key.

/** @typedef {{rawJSON: string}} Digits A number, which `JSON.stringify` writes digit for digit. */

// TypeScript does not declare these two functions yet.
const RAW =
  /** @type {JSON & {rawJSON(text: string): Digits, isRawJSON(value: unknown): boolean}} */ (JSON);
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{}]|[^\s,:[\]{}]+/g;

/** @param {string} text A number in JSON's syntax. */
export function digits(text) {
  return RAW.rawJSON(text);
}

/**
 * The JSON Schema type of a value. A number with a point or an exponent is no integer.
 * @param {unknown} value
 */
export function typeOf(value) {
  if (value === null) return "null";
  if (Array.isArray(value)) return "array";
  if (typeof value !== "number" && !RAW.isRawJSON(value)) return typeof value;
  return /[.e]/i.test(JSON.stringify(value)) ? "number" : "integer";
}

/**
 * An object whose keys stay in this order, as those of a dict do.
 * @param {[string, unknown][]} entries
 * @returns {Record<string, any>}
 */
export function ordered(entries) {
  const keys = entries.map(([key]) => key);
  return new Proxy(Object.fromEntries(entries), {
    ownKeys: (target) =>
      [...new Set([...keys, ...Object.keys(target)])].filter((key) => Object.hasOwn(target, key)),
  });
}

/**
 * Parse JSON into a value that `JSON.stringify` writes back unchanged. Throws a `SyntaxError`.
 * @param {string} text
 * @returns {any}
 */
export function parseExact(text) {
  JSON.parse(text); // It checks the syntax, so the tokens below are known to be in order.
  const tokens = text.match(TOKEN) ?? [];
  let next = 0;

  /** @returns {any} */
  function value() {
    const token = tokens[next++];
    if (token === "[") {
      const items = [];
      while (tokens[next] !== "]") items.push(value());
      next++;
      return items;
    }
    if (token === "{") {
      const entries = new Map();
      while (tokens[next] !== "}") {
        const key = value();
        if (entries.has(key)) throw new SyntaxError(`The key "${key}" is given twice`);
        entries.set(key, value());
      }
      next++;
      return ordered([...entries]);
    }
    return /^[-\d]/.test(token) ? digits(token) : JSON.parse(token);
  }

  return value();
}

/** Text that was meant as JSON, and is not JSON yet. */
export class Unparsed {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }
}

/**
 * Write a value as JSON, with each `Unparsed` part as it was typed.
 * @param {unknown} value
 */
export function writeDraft(value) {
  const marker = crypto.randomUUID();
  /** @type {string[]} */
  const typed = [];
  const text = JSON.stringify(
    value,
    (_, part) => {
      if (!(part instanceof Unparsed)) return part;
      typed.push(part.text);
      return marker;
    },
    2,
  );
  return (text ?? "").replaceAll(`"${marker}"`, () => typed.shift() ?? "");
}

/**
 * Whether `whole` has all of `part`, unchanged. Its objects may have more keys.
 * @param {any} whole
 * @param {any} part
 * @returns {boolean}
 */
export function holds(whole, part) {
  const type = typeOf(part);
  if (type !== typeOf(whole)) return false;
  if (type !== "object" && type !== "array") return JSON.stringify(whole) === JSON.stringify(part);
  if (type === "array" && whole.length !== part.length) return false;
  return Object.keys(part).every(
    (key) => Object.hasOwn(whole, key) && holds(whole[key], part[key]),
  );
}
