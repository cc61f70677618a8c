// What a person types above a table, as the store's filter.

import { fromLocalInput } from "../lib/format.js";
import { parseExact } from "../lib/json.js";
import { containing } from "../lib/store.js";

const MAX_PATTERNS = 20; // in one filter of the store
const MAX_DEPTH = 3;
const COMPARISON = /^(.+?)\s*(>=|<=|!=|=|>|<)\s*(.+)$/;
const ORDERS = { ">=": "$gte", "<=": "$lte", ">": "$gt", "<": "$lt" };
const SCALAR = /^(-?(0|[1-9]\d{0,14})(\.\d+)?|true|false|null)$/;
const TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d))?$/;

export const valueAt = (record, { path }) => path.reduce((value, key) => (value && Object.hasOwn(value, key) ? value[key] : undefined), record);
export const fieldOf = ({ path }) => path.join(".");

/** A day or a minute of the user's, as its first instant and the first after it. */
function periodOf(text) {
  const [, day, time] = TIME.exec(text) ?? [];
  const wall = Date.parse(`${day}T${time ?? "00:00"}Z`);
  const instant = (ms) => ({ $date: new Date(1000 * fromLocalInput(new Date(ms).toISOString().slice(0, 16))).toISOString() });
  return Number.isNaN(wall) ? null : [instant(wall), instant(wall + (time ? 6e4 : 864e5))];
}

function comparison(field, operator, operand, values) {
  const period = values.some((value) => value?.$date) && periodOf(operand);
  if (period) {
    const [start, end] = period;
    const tests = { ">=": { $gte: start }, ">": { $gte: end }, "<": { $lt: start }, "<=": { $lt: end } };
    const within = { [field]: tests[operator] ?? { $gte: start, $lt: end } };
    return operator === "!=" ? { $nor: [within] } : within;
  }
  const quoted = /^"([^"]*)"$/.exec(operand)?.[1];
  const readings = [quoted ?? operand, ...(SCALAR.test(operand) ? [parseExact(operand)] : [])];
  if (ORDERS[operator]) return { $or: readings.filter((value) => typeof value !== "string" || readings.length === 1 || values.some((each) => typeof each === "string")).map((value) => ({ [field]: { [ORDERS[operator]]: value } })) };
  return { [field]: { [operator === "=" ? "$in" : "$nin"]: readings } };
}

/** Each field that holds a value, nested ones too, with whether that is text. */
function* leaves(field, value, depth = 1) {
  const isMap = value?.constructor === Object && !value.$date;
  if (Array.isArray(value)) for (const item of value.slice(0, 10)) yield* leaves(field, item, depth);
  else if (isMap && depth < MAX_DEPTH) for (const key of Object.keys(value).filter((key) => !/[.$]/.test(key))) yield* leaves(`${field}.${key}`, value[key], depth + 1);
  else if (value !== undefined && value !== null) yield [field, typeof value === "string"];
}

/**
 * `amount > 10`, or words that are each in some column: {conditions, note?}.
 * `sample` tells what the columns hold.
 */
export function filterOf(typed, columns, sample) {
  const valuesOf = (column) => sample.map((record) => valueAt(record, column));
  const [, name, operator, operand] = COMPARISON.exec(typed) ?? [];
  const column = columns.find(({ title }) => title.toLowerCase() === name?.toLowerCase());
  if (column) return { conditions: [comparison(fieldOf(column), operator, operand, valuesOf(column))] };
  if (!typed) return { conditions: [] };

  const found = columns.flatMap((each) => {
    const held = valuesOf(each).flatMap((value) => [...leaves(fieldOf(each), value)]);
    return held.length ? held : [[fieldOf(each), true]];
  });
  const fields = (isText) => [...new Set(found.filter((leaf) => leaf[1] === isText).map(([field]) => field))];
  const texts = fields(true).slice(0, MAX_PATTERNS);
  const words = typed.split(/\s+/);
  const anywhere = (word) => [
    ...texts.map((field) => ({ [field]: containing(word) })),
    ...(SCALAR.test(word) ? fields(false).slice(0, 100).map((field) => ({ [field]: parseExact(word) })) : []),
  ];
  const fit = words.length * Math.max(texts.length, 1) <= MAX_PATTERNS;
  const limits = [!fit && words.length > 1 && "with these words in this order", texts.length < fields(true).length && `in the first ${MAX_PATTERNS} fields of text`];
  return { conditions: (fit ? words : [typed]).map((word) => (anywhere(word).length ? { $or: anywhere(word) } : { id: "" })), note: limits.filter(Boolean).join(", ") };
}
