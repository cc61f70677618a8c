// The progress bars of programs.

import { call, every } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { amount } from "../lib/format.js";

/** Call `changed` for each `process.*` event. */
export function progressBars(signal) {
  const element = h("div.bars");
  let isStale = true;
  async function show() {
    if (!isStale && !element.childElementCount) return; // a bar that expires sends no event
    isStale = false;
    const { processes = [] } = await call("GET", "/v1/processes", undefined, signal);
    fill(element, processes.map(bar));
  }
  every(250, show, signal);
  return { element, changed: () => (isStale = true) };
}

function bar({ title, state, done = 0, total, message, error }) {
  const [value, max] = state === "done" ? [1, 1] : [total ? done : state !== "running" && 0, total || 1];
  const count = total ? `${amount(done)} / ${amount(total)}` : done > 0 && amount(done);
  const note = [error?.message ?? message, count, state !== "running" && state].filter(Boolean).join(" · ");
  return h(
    "div.bar",
    { "data-tone": { running: "busy", done: "good", failed: "bad" }[state] ?? "plain" },
    h("strong", title),
    h("span.muted", note),
    h("progress", { value, max, "aria-label": title }),
  );
}
