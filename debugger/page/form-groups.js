// The fields of a form that are made of other fields, and the choice of a field for a schema.

import { h } from "./dom.js";
import {
  choiceField,
  jsonField,
  nullField,
  numberField,
  picker,
  textBox,
  textField,
} from "./form-fields.js";
import { ordered, typeOf } from "./form-json.js";
import { choicesOf, fits, membersOf, nameOf, resolve } from "./form-schema.js";

/**
 * @typedef {import("./form-fields.js").Field} Field
 * @typedef {import("./form-schema.js").Schema} Schema
 *
 * @typedef {object} Place
 * @property {Schema} root
 * @property {string} label The path to the field, which is its accessible name.
 * @property {string[]} unfolded The references that were followed to here with no value.
 */

/**
 * @param {Schema | boolean | undefined} given
 * @param {any} value
 * @param {Place} outer
 * @returns {Field}
 */
export function buildField(given, value, outer) {
  const schema = resolve(given, outer.root);
  const ref = typeof given === "object" && value === undefined && given.$ref;
  const place = ref ? { ...outer, unfolded: [...outer.unfolded, ref] } : outer;
  const label = place.label || "value";
  // A type that must contain itself would unfold for ever.
  if (outer.unfolded.includes(ref)) return jsonField("", label);
  const members = membersOf(schema);
  const choices = choicesOf(schema);
  if (members) return unionField(members, value, place, schema.default === null);
  if (choices) return choiceField(choices, value, label);
  if (schema.type === "null") return nullField();
  if (schema.type === "string") return textField(schema, value, label);
  if (schema.type === "integer" || schema.type === "number") {
    return numberField(schema, value, label);
  }
  if (schema.type === "array") {
    const items = Array.isArray(value) ? value : [];
    return (schema.prefixItems ? tupleField : listField)(schema, items, place);
  }
  if (schema.type === "object") {
    const record = typeOf(value) === "object" ? value : {};
    return (schema.properties ? recordField : dictField)(schema, record, place);
  }
  return jsonField(JSON.stringify(value, null, 2) ?? "", label);
}

/** @param {Place} place @param {string | number} step @returns {Place} */
function inside(place, step) {
  return { ...place, label: place.label ? `${place.label}.${step}` : String(step) };
}

/** A part that a person asks for unfolds one more level of a recursive type. @param {Place} place */
function onRequest(place) {
  return { ...place, unfolded: [] };
}

/**
 * @param {Schema[]} members
 * @param {any} value
 * @param {Place} place
 * @param {boolean} replacesNone Whether None is the default, which a person has chosen not to use.
 * @returns {Field}
 */
function unionField(members, value, place, replacesNone) {
  const label = `type of ${place.label || "value"}`;
  const resolved = members.map((member) => resolve(member, place.root));
  const types = resolved.map((member) => member.type);
  const first =
    value === undefined ? firstMember(types, replacesNone) : memberFor(resolved, value, place.root);
  const select = picker(label, members.map(nameOf), first);
  const slot = h("div", { class: "form-slot" });
  const element = h("div", { class: "form-union" }, select, slot);
  /** @type {Map<string, Field>} Each member keeps what was typed into it. */
  const built = new Map();

  /** @param {any} given @param {Place} at */
  function show(given, at) {
    if (select.value && !built.has(select.value)) {
      // Python would take 1 for the int, though the person chose the float.
      const member = { ...members[Number(select.value)], needsPoint: types.includes("integer") };
      built.set(select.value, buildField(member, given, at));
    }
    slot.replaceChildren(built.get(select.value)?.element ?? "");
  }

  select.addEventListener("change", () => show(undefined, onRequest(place)));
  show(value, place);
  return {
    element,
    read(fault) {
      if (!select.value) fault(element, "Choose a type.");
      return built.get(select.value)?.read(fault);
    },
    // Pydantic puts the name or the tag of a member in a path.
    child(step) {
      const member = built.get(select.value);
      return member?.child?.(step) ?? member;
    },
  };
}

/**
 * The member that an empty union starts with, or -1 to let the person choose.
 * @param {string[]} types
 * @param {boolean} replacesNone
 */
function firstMember(types, replacesNone) {
  if (types.includes("null") && !replacesNone) return types.indexOf("null");
  // Text comes first, as only text keeps every digit of a Decimal.
  if (types.includes("string")) return types.indexOf("string");
  if (types.filter((type) => type === "object").length > 1) return -1;
  return types.findIndex((type) => type !== "null");
}

/** @param {Schema[]} members @param {any} value @param {Schema} root */
function memberFor(members, value, root) {
  const fitting = members.filter((member) => fits(member, value, root));
  // Text in a number's box is a slip that has not been mended yet.
  const best =
    fitting.find((member) => member.type === typeOf(value)) ??
    fitting[0] ??
    members.find((member) => member.type === typeOf(value)) ??
    members.find((member) => member.type !== "null");
  return best ? members.indexOf(best) : -1;
}

/** @param {Schema} schema @param {Record<string, any>} record @param {Place} place @returns {Field} */
function recordField(schema, record, place) {
  /** @type {Map<string, Field>} */
  const included = new Map();
  const names = Object.keys(schema.properties);

  /** @param {string} name */
  function row(name) {
    const property = schema.properties[name];
    const at = inside(place, name);
    const value = Object.hasOwn(record, name) ? record[name] : undefined;
    const isRequired = schema.required?.includes(name) || property.const !== undefined;
    const slot = h("div", { class: "form-slot" });
    const heading = h(
      isRequired ? "div" : "label",
      { class: "form-heading" },
      h("span", { class: "form-name" }, name),
      h("span", { class: "form-type" }, nameOf(property)),
    );
    /** @type {Field | undefined} */
    let field;

    /** @param {boolean} isIncluded @param {any} given @param {Place} where */
    function show(isIncluded, given, where) {
      if (isIncluded) {
        field ??= buildField(property, given, where);
        included.set(name, field);
        slot.replaceChildren(field.element);
      } else {
        included.delete(name);
        const usual = JSON.stringify(property.default);
        slot.replaceChildren(usual ? h("p", { class: "form-default" }, `Default: ${usual}`) : "");
      }
    }

    if (!isRequired) {
      const box = textBox("input", `set ${at.label}`, "", { type: "checkbox" });
      box.checked = value !== undefined;
      const start = property.default ?? undefined;
      box.addEventListener("change", () => show(box.checked, start, onRequest(at)));
      heading.prepend(box);
    }
    show(isRequired || value !== undefined, value, at);
    const help = property.description ? h("p", { class: "form-help" }, property.description) : "";
    return h("div", { class: "form-row" }, heading, help, slot);
  }

  return {
    element: h("div", { class: "form-group" }, ...names.map(row)),
    read(fault) {
      const given = names.filter((name) => included.has(name));
      return ordered(given.map((name) => [name, included.get(name)?.read(fault)]));
    },
    child: (step) => included.get(step),
  };
}

/** @param {Schema} schema @param {any[]} items @param {Place} place @returns {Field} */
function tupleField(schema, items, place) {
  /** @type {Schema[]} */
  const parts = schema.prefixItems;
  const fields = parts.map((part, index) => buildField(part, items[index], inside(place, index)));
  const rows = fields.map((field, index) => {
    const heading = h(
      "div",
      { class: "form-heading" },
      h("span", { class: "form-name" }, parts[index].title ?? String(index)),
      h("span", { class: "form-type" }, nameOf(parts[index])),
    );
    return h("div", { class: "form-row" }, heading, field.element);
  });
  return {
    element: h("div", { class: "form-group" }, ...rows),
    read: (fault) => fields.map((field) => field.read(fault)),
    child: (step) => fields[Number(step)],
  };
}

/**
 * Rows that a person can add and remove.
 * @template {{element: HTMLElement}} Row
 * @param {any[]} values
 * @param {Place} place
 * @param {(value: any, at: Place) => Row} build
 */
function growing(values, place, build) {
  /** @type {Row[]} */
  const rows = [];
  const label = `Add to ${place.label || "value"}`;
  const adder = h("button", { type: "button", class: "form-add", "aria-label": label }, "+ Add");
  const element = h("div", { class: "form-group" }, adder);
  const changed = () => element.dispatchEvent(new Event("change", { bubbles: true }));
  let made = 0;

  /** @param {any} value */
  function add(value) {
    const at = onRequest(inside(place, made++));
    const row = build(value, at);
    const props = { type: "button", class: "quiet", "aria-label": `Remove ${at.label}` };
    const remover = h("button", props, "×");
    const line = h("div", { class: "form-item" }, row.element, remover);
    remover.addEventListener("click", () => {
      rows.splice(rows.indexOf(row), 1);
      line.remove();
      adder.focus();
      changed();
    });
    rows.push(row);
    adder.before(line);
    return line;
  }

  adder.addEventListener("click", () => {
    focusIn(add(undefined));
    changed();
  });
  for (const value of values) add(value);
  return { element, rows };
}

/** Move the focus to the first control in an element. @param {Element} element */
export function focusIn(element) {
  const control = element.querySelector("input, textarea, select, button");
  if (control instanceof HTMLElement) control.focus();
}

/** @param {Schema} schema @param {any[]} items @param {Place} place @returns {Field} */
function listField(schema, items, place) {
  const { element, rows } = growing(items, place, (item, at) => buildField(schema.items, item, at));
  return {
    element,
    read: (fault) => rows.map((row) => row.read(fault)),
    child: (step) => rows[Number(step)],
  };
}

/** @param {Schema} schema @param {Record<string, any>} record @param {Place} place @returns {Field} */
function dictField(schema, record, place) {
  const values = Object.values(schema.patternProperties ?? {})[0] ?? schema.additionalProperties;
  const { element, rows } = growing(Object.entries(record), place, (entry, at) => {
    const key = textBox("input", `key of ${at.label}`, entry?.[0] ?? "", { placeholder: "key" });
    const holder = h("div", { class: "form-field" }, key);
    const field = buildField(values, entry?.[1], at);
    return { key, holder, field, element: h("div", { class: "form-row" }, holder, field.element) };
  });
  return {
    element,
    read(fault) {
      const entries = new Map();
      for (const { key, holder, field } of rows) {
        if (entries.has(key.value)) fault(holder, "This key is given twice.");
        else entries.set(key.value, field.read(fault));
      }
      return ordered([...entries]);
    },
    child: (step) => rows.find((row) => row.key.value === step)?.field,
  };
}
