/** Builds elements. A string always becomes text, so nothing from a graph or a run is markup. */

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | readonly (Leaf | readonly (Leaf | readonly Leaf[])[])[]} Child */
/** @typedef {string | number | boolean | null | undefined | ((event: any) => unknown)} Prop */
/** @typedef {Record<string, Prop>} Props */

/**
 * Makes an HTML element. A function in `props` is a listener, and the rest are attributes.
 * Children may be nested in arrays; `false`, `null` and `undefined` are left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Props | Child} [props]
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, props, ...children) {
  return fill(document.createElement(tag), props, children);
}

/**
 * Makes an SVG element, as `h` does.
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Props | Child} [props]
 * @param {...Child} children
 * @returns {SVGElementTagNameMap[Tag]}
 */
export function svg(tag, props, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), props, children);
}

/** The coloured label of a status. @param {string} status */
export function badge(status) {
  return h("span", { class: "badge", "data-status": status }, status);
}

/** A number with its noun, such as "1 item" or "2,000 items". @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * Finds an element of index.html.
 * @param {string} id
 */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {Element} Made
 * @param {Made} element
 * @param {Props | Child} props
 * @param {Child[]} children
 */
function fill(element, props, children) {
  if (typeof props !== "object" || !props || props instanceof Node || Array.isArray(props)) {
    append(element, /** @type {Child} */ (props));
  } else {
    for (const [name, value] of Object.entries(props)) setProp(element, name, value);
  }
  for (const child of children) append(element, child);
  return element;
}

/**
 * @param {Element} element
 * @param {string} name
 * @param {Prop} value
 */
function setProp(element, name, value) {
  if (value === null || value === undefined) return;
  if (typeof value === "function") {
    element.addEventListener(name.slice("on".length), value);
  } else if (typeof value === "boolean" && !/^(aria-|data-|spellcheck$)/.test(name)) {
    element.toggleAttribute(name, value);
  } else {
    element.setAttribute(name, String(value));
  }
}

/**
 * @param {Element} element
 * @param {Child} child
 */
function append(element, child) {
  if (Array.isArray(child)) {
    for (const inner of child) append(element, inner);
  } else if (child !== null && child !== undefined && child !== false) {
    element.append(child instanceof Node ? child : String(child));
  }
}
