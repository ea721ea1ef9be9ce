// Reading the JSON Schemas that pydantic writes.

import { holds, typeOf } from "./form-json.js";

/** @typedef {Record<string, any>} Schema */

/** @type {Record<string, string>} */
const TYPE_NAMES = {
  string: "str",
  integer: "int",
  number: "float",
  boolean: "bool",
  null: "None",
};

/**
 * The schema with its reference followed.
 * @param {Schema | boolean | undefined} given
 * @param {Schema} root
 * @returns {Schema}
 */
export function resolve(given, root) {
  if (typeof given !== "object") return {};
  if (!given.$ref) return given;
  const { $ref, ...own } = given;
  return { ...resolve(root.$defs?.[$ref.replace("#/$defs/", "")], root), ...own };
}

/**
 * The members of a union, or nothing if the schema is not one.
 * @param {Schema} schema
 * @returns {Schema[] | undefined}
 */
export function membersOf(schema) {
  if (schema.enum || !Array.isArray(schema.type)) return schema.anyOf ?? schema.oneOf;
  return schema.type.map((type) => ({ ...schema, type }));
}

/**
 * Every value that the schema allows, or nothing if it does not list them.
 * @param {Schema} schema
 * @returns {unknown[] | undefined}
 */
export function choicesOf(schema) {
  if ("const" in schema) return [schema.const];
  return schema.enum ?? (schema.type === "boolean" ? [true, false] : undefined);
}

/**
 * A short name for the type, in Python's words.
 * @param {Schema | boolean | undefined} schema
 * @returns {string}
 */
export function nameOf(schema) {
  if (typeof schema !== "object") return "Any";
  if (schema.$ref) return schema.$ref.split("/").at(-1);
  const members = membersOf(schema);
  if (members) return members.map(nameOf).join(" | ");
  if (schema.enum || "const" in schema) return "Literal";
  if (schema.prefixItems) return "tuple";
  if (schema.type === "array") {
    return `${schema.uniqueItems ? "set" : "list"}[${nameOf(schema.items)}]`;
  }
  if (schema.type === "object") return schema.properties ? (schema.title ?? "object") : "dict";
  return schema.format ?? TYPE_NAMES[schema.type] ?? "Any";
}

/**
 * Whether the value has the shape of the schema. It picks a union's member, and is no validation.
 * @param {Schema | boolean | undefined} given
 * @param {any} value
 * @param {Schema} root
 * @returns {boolean}
 */
export function fits(given, value, root) {
  const schema = resolve(given, root);
  const members = membersOf(schema);
  if (members) return members.some((member) => fits(member, value, root));
  const choices = choicesOf(schema);
  if (choices) return choices.some((choice) => holds(choice, value));
  const type = typeOf(value);
  if (!schema.type || (schema.type === "number" && type === "integer")) return true;
  if (schema.type !== type) return false;
  if (type === "array") {
    return value.length === 0 || fits(schema.prefixItems?.[0] ?? schema.items, value[0], root);
  }
  if (!schema.properties) return true;
  return Object.entries(value).every(([key, part]) =>
    Object.hasOwn(schema.properties, key)
      ? fits(schema.properties[key], part, root)
      : schema.additionalProperties,
  );
}
