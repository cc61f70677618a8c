// A run that a page has started: its prints as they come, and its result. The tab remembers it.

import { call, isOutage, path, pause, postsOnce } from "./api.js";
import { button, fill, h } from "./dom.js";
import { amount, awaited, duration, outcome, text } from "./format.js";

/** `name` is what the tab remembers it by. `explain` gives what goes before an error's message. */
export function runPanel(name, signal, explain = () => null) {
  const element = h("section.outcome", { "aria-live": "polite" });
  const storageKey = `run ${name}`;
  const stop = button("Stop", () => call("POST", path`/break/${sessionStorage.getItem(storageKey)}`, { hard: true }));
  stop.hidden = true;

  function draw(id, { status, value, error, durationMs, fuelUsed }, { run, trace, now }) {
    const records = trace?.more ? [...trace.records, { printed: "…\n" }, trace.ending ?? {}] : (trace?.records ?? []);
    const printed = records.map((record) => record.printed ?? "").join("") + (now?.printed ?? "");
    const used = run.waitingFor ? awaited(run.waitingFor) : `${duration(durationMs ?? run.durationMs)} · ${amount(fuelUsed ?? now?.fuelUsed)} fuel`;
    const block = (title, content) => [h("h2", title), h("pre", { tabindex: 0 }, content)];
    fill(
      element,
      h("div.actions", outcome(status ?? run.status), h("span.muted", used), h("a", { href: path`#/runs/${id}`, "data-key": "view" }, "View run")),
      error && h("p.problem", explain(error), `${error.type}: ${error.message}`),
      printed && block("Printed", printed),
      error ? error.traceback && block("Traceback", error.traceback) : status && block("Result", text(value ?? null)),
    );
  }

  async function follow(id) {
    for (let isGoing = true; isGoing && !signal.aborted; ) {
      try {
        const result = await call("GET", path`/runs/${id}/result?waitS=0.5`, undefined, signal);
        draw(id, result, await call("GET", path`/runs/${id}`, undefined, signal));
        isGoing = !result.status;
      } catch (error) {
        if (error.status === 404) isGoing = false; // it has expired
        else if (isOutage(error)) await pause(1000, signal);
        else throw error;
      }
      stop.hidden = !isGoing;
    }
  }

  const earlier = sessionStorage.getItem(storageKey);
  if (earlier) follow(earlier);

  const post = postsOnce();
  async function start(body) {
    if (!stop.hidden) throw new Error("The last run has not ended. Stop it first.");
    const { traceRef } = await post("/run", { ...body, wait: false });
    sessionStorage.setItem(storageKey, traceRef);
    fill(element);
    stop.hidden = false;
    await follow(traceRef);
    (element.querySelector(".problem") ?? element.firstChild)?.scrollIntoView({ block: "nearest" });
  }

  return { element, stop, start };
}
