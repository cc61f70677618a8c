// The values and errors of a trace.

import { call } from "../lib/api.js";
import { button, fill, h } from "../lib/dom.js";
import { amount, text } from "../lib/format.js";

const SHOWN_CHARS = 20_000;

export const failure = ({ type, message, traceback }) => [h("p.problem", h("strong", type), `: ${message}`), traceback && h("pre", { tabindex: 0 }, traceback)];

export function value(label, content) {
  const whole = text(content) ?? "null";
  const block = h("pre.value", { tabindex: 0 }, whole.slice(0, SHOWN_CHARS));
  const rest = whole.length > SHOWN_CHARS && button(`Show all ${amount(whole.length)} characters`, () => fill(block, whole), { kind: "quiet" });
  if (rest) block.append("…\n", rest);
  return h("div.field", label && h("h2.label", label), block);
}

/** A record's value. One that was too large to keep in the record is fetched when asked for. */
export function recorded(label, record, name, target) {
  if (!record.spilled?.includes(name)) return value(label, record[name]);
  const load = async () => element.replaceWith(value(label, (await call("GET", `${target}/records/${record.seq}`))[name]));
  const element = h("div.field", h("h2.label", label), button(`Load ${amount(record[name].bytes)} bytes`, load));
  return element;
}

export function hint({ input, spilled }) {
  if (spilled?.includes("input")) return "";
  const { url, spec, key, code, tier, query, dataset, seconds, body } = input ?? {};
  return String(text(url ?? spec ?? key ?? code ?? query ?? dataset ?? tier ?? seconds ?? body?.text) ?? "").slice(0, 200);
}
