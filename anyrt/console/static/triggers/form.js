// The form for a trigger.

import { call, path, randomId, sentence } from "../lib/api.js";
import { debounced, dialog, field, fill, h, select } from "../lib/dom.js";
import { editing } from "../lib/edits.js";
import { ago, inFull, text } from "../lib/format.js";
import { parseTyped } from "../lib/json.js";
import { programsIn, programSpaces } from "../lib/store.js";
import { showDeliveries } from "./deliveries.js";
import { isBroken } from "./health.js";
import { WHEN } from "./timing.js";

const LABELS = { name: "Its name", program: "Its program", args: "The value of its arguments", retry: "Its retry", kind: "Its kind", spec: "Its timing" };
const BY_TIME = ["cron", "every", "once"];

export function editTrigger(home, trigger) {
  const reminder = { program: "agent:remind@v1", args: { space: home.space, chatId: home.chat, text: "Time to stretch" } };
  const { id, name = "", kind = "cron", spec = {}, nextRunAt, spentAt, args, retry, program: specOfProgram } = trigger ?? reminder;
  const sound = id && !isBroken(trigger);
  const way = spec.every_s ? "every" : kind;
  const controls = h("div.pair", { oninput: debounced(preview) });
  const times = h("div.preview", { role: "status" });
  const labels = Object.fromEntries(Object.entries(WHEN).map(([name, { label }]) => [name, label]));
  const when = select({ name: "when", onchange: choose }, labels, way);
  const programs = h("datalist", { id: "programs" });
  const program = h("input.mono", { name: "program", required: true, list: "programs", value: specOfProgram, oninput: debounced(preview) });
  const given = h("textarea.mono", { name: "args", rows: 5, spellcheck: "false" }, text(args));
  const changes = editing(trigger, () => call("GET", path`/triggers/${id}`), LABELS);
  const newId = `trigger-${randomId().slice(0, 10)}`; // so that a second press after a lost reply makes no second one
  let asked = 0;

  /** A new trigger starts as a reminder, which suits a time and nothing else. */
  function suggest() {
    const [example, blank] = [[reminder.program, text(reminder.args)], ["", "{}"]];
    const [from, to] = BY_TIME.includes(when.value) ? [blank, example] : [example, blank];
    if (program.value === from[0] && given.value === from[1]) [program.value, given.value] = to;
  }

  function choose() {
    if (!id) suggest();
    fill(controls, WHEN[when.value].controls(when.value === way ? { ...spec, at: nextRunAt ?? spentAt ?? spec.at } : {}));
    preview();
  }

  const inputs = () => [...controls.querySelectorAll("[name]")];
  const entered = () => Object.fromEntries(inputs().map(({ name, value }) => [name, value]));

  /** Keys of a sound spec that have no control are kept; a once's `tz` was for reading the old time. */
  function timing() {
    const { kind, spec: defined } = WHEN[when.value].define(entered());
    return { kind, spec: sound && when.value === way && way !== "once" ? { ...spec, ...defined } : defined };
  }

  async function preview() {
    const turn = ++asked;
    let content = h("span.muted", "Fill this in to see when it will fire.");
    try {
      if (inputs().every((input) => input.validity.valid)) {
        const { next, warning } = await call("POST", "/triggers/preview", { ...timing(), program: program.value });
        const lines = next.map((at) => h("li", inFull(at), h("span.muted", " · ", ago(at))));
        content = next.length ? [h("h3", "It will fire"), h("ol", lines)] : `It will fire for each ${when.value === "webhook" ? "delivery that is verified" : "new record that matches"}.`;
        const isPast = next.some((at) => at < Date.now() / 1000) && warning;
        content = [isPast ? h("p", inFull(next[0])) : content, warning && h("p.problem", sentence(warning))];
      }
    } catch (error) {
      content = h("p.problem", error.message);
    }
    if (turn === asked) fill(times, content);
  }

  for (const { prefix, space } of programSpaces(home)) {
    programsIn(space).then((found) => programs.append(...found.map(({ spec }) => h("option", { value: prefix + spec }))));
  }
  choose();
  const asShown = JSON.stringify([when.value, entered()]);
  const retryOf = (attempts = 1, backoffS = 10) => (attempts > 1 ? { attempts: Number(attempts), backoffS: Number(backoffS) } : {});
  const before = { name: text(name), program: specOfProgram, args, retry: retryOf(retry?.attempts, retry?.backoffS) };

  async function submit(values) {
    const fields = { name: values.name, program: values.program, args: parseTyped("The arguments", values.args), retry: retryOf(values.attempts, values.backoffS) };
    // Timing that was not touched is not sent, since a new spec arms the trigger afresh.
    if (!sound || JSON.stringify([when.value, entered()]) !== asShown) Object.assign(fields, timing());
    if (id) return call("PATCH", path`/triggers/${id}`, await changes(before, fields));
    const amend = (error) => (error.status === 409 ? call("PATCH", path`/triggers/${newId}`, fields) : Promise.reject(error));
    const saved = await call("POST", "/triggers", { id: newId, ...fields }).catch(amend);
    if (saved.kind === "webhook") setTimeout(showDeliveries, 0, saved); // with its address
  }

  return dialog({
    title: id ? "Edit trigger" : "New trigger",
    body: [
      h("div.pair", field("Name", h("input", { name: "name", required: true, value: text(name) })), field("When", when)),
      controls,
      times,
      field("Program", program),
      programs,
      field("Arguments", given),
      h(
        "div.pair",
        field("Attempts", h("input", { name: "attempts", type: "number", min: 1, max: 100, required: true, value: retry?.attempts ?? 1 }), "More than 1 retries a run that fails."),
        field("Seconds before a retry", h("input", { name: "backoffS", type: "number", min: 0, step: "any", required: true, value: retry?.backoffS ?? 10 }), "It doubles each time."),
      ),
    ],
    action: id ? "Save" : "Create",
    submit,
  });
}
