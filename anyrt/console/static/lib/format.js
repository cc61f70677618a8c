// Times, amounts and outcomes as people read them. Records are written by anyone, so these
// take any value.

import { badge, h } from "./dom.js";

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];
const TONES = {
  ok: "good",
  running: "busy",
  waiting: "warn",
  FAILED: "bad",
  error: "bad",
  auto_disabled: "bad",
  invalid_spec: "bad",
  unsupported_source: "bad",
  interrupted: "warn",
  incomplete: "warn",
};

const DAY_MS = 864e5;

/** The user's time zone, in which every time is shown and read, wherever the browser is. */
export let timezone;
export const setTimezone = (name) => (timezone = name);

// A formatter costs milliseconds to make, so each is made once, when first needed.
function once(make) {
  let made;
  return () => (made ??= make());
}
const relative = once(() => new Intl.RelativeTimeFormat("en", { style: "short" }));
const zoned = (options, locale) => once(() => new Intl.DateTimeFormat(locale, { ...options, timeZone: timezone }));
const absolute = zoned({ dateStyle: "medium", timeStyle: "medium" });
const full = zoned({ weekday: "short", day: "numeric", month: "short", year: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" });
const day = zoned({});
const clock = zoned({ timeStyle: "short" });
const offsetName = zoned({ timeZoneName: "longOffset" }, "en");
const compact = once(() => new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }));

/** Seconds, or an instant of the wire, as a Date; else null. */
function toDate(when) {
  const date = new Date(typeof when === "number" ? when * 1000 : (when?.$date ?? NaN));
  return Number.isNaN(date.getTime()) ? null : date;
}

export const exactly = (when) => (toDate(when) ? absolute().format(toDate(when)) : "–");

export const inFull = (when) => `${full().format(toDate(when))} ${timezone}`;

/** The time of day, with the date unless that is today. */
export function briefly(when) {
  const date = toDate(when);
  if (!date) return null;
  const isToday = day().format(date) === day().format(Date.now());
  return isToday ? clock().format(date) : `${day().format(date)}, ${clock().format(date)}`;
}

function offsetMs(ms) {
  const [, sign, hours = 0, minutes = 0] = /GMT(?:([+-])(\d+):(\d+))?/.exec(offsetName().format(ms));
  return (sign === "-" ? -6e4 : 6e4) * (60 * hours + Number(minutes));
}

/** The value of a datetime-local input. */
export function toLocalInput(when) {
  const date = toDate(when);
  return date && new Date(date.getTime() + offsetMs(date)).toISOString().slice(0, 16);
}

/** Seconds. As in the daemon, a time that a change of clocks skips or repeats has the offset from before. */
export function fromLocalInput(text) {
  const wall = Date.parse(`${text}Z`);
  if (Number.isNaN(wall)) return NaN;
  const offsets = [offsetMs(wall - DAY_MS), offsetMs(wall + DAY_MS)];
  return (wall - (offsets.find((offset) => offsetMs(wall - offset) === offset) ?? offsets[0])) / 1000;
}

function fromNow(date) {
  const seconds = (date - Date.now()) / 1000;
  if (Math.abs(seconds) < 1) return "now";
  // From two of a unit on, so that 35 hours are not called one day.
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= 2 * size) ?? UNITS.at(-1);
  return relative().format(Math.round(seconds / size), unit);
}

export function ago(when) {
  const date = toDate(when);
  return date ? h("time.ago", { datetime: date.toISOString(), title: exactly(when) }, fromNow(date)) : "–";
}

export function refreshTimes() {
  for (const time of document.querySelectorAll("time.ago")) time.firstChild.data = fromNow(new Date(time.dateTime));
}

export function duration(ms) {
  if (typeof ms !== "number") return "–";
  if (ms < 1000) return `${ms < 1 ? "<1" : Math.round(ms)} ms`;
  const [unit, size] = [["d", 864e5], ["h", 36e5], ["min", 6e4], ["s", 1e3]].find(([, size]) => ms >= size);
  return `${Number((ms / size).toFixed(1))} ${unit}`;
}

/** A period without rounding, such as "1 h 23 min 20 s". */
export function period(seconds) {
  const parts = [[seconds / 86400, "d"], [(seconds / 3600) % 24, "h"], [(seconds / 60) % 60, "min"]].map(([count, unit]) => [Math.floor(count), unit]);
  return [...parts, [Number((seconds % 60).toFixed(3)), "s"]].filter(([count]) => count).flat().join(" ");
}

export const amount = (number) => (typeof number === "number" ? compact().format(number) : "–");

// A "~" marks an amount that is an estimate, in whole or in part.
export const dollars = (usd, estimated) => (typeof usd === "number" ? `${estimated ? "~" : ""}$${usd.toFixed(usd && usd < 0.1 ? 4 : 2)}` : "–");

export const tokens = (counts) => Object.values(counts ?? {}).reduce((sum, count) => sum + count, 0);

export const text = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

export const isUnended = (status) => ["queued", "running", "waiting"].includes(status);

/** A run's `waitingFor`, as words that can follow "waiting". */
export function awaited({ kind, until, name, id } = { kind: "turn" }) {
  const what = { signal: `for the signal “${name}”`, question: "for an answer", run: `for ${id}`, children: "for its children", turn: "for its turn" }[kind];
  return [what, until && `until ${briefly(until)}`].filter(Boolean).join(", ");
}

export const tone = (status) => TONES[status] ?? "plain";

export const outcome = (status) => badge(status === "error" ? "failed" : text(status ?? "unknown").toLowerCase().replaceAll("_", " "), tone(status));
