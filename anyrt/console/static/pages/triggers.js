// What is scheduled, how it has fared, and a form for more.

import { call, path, watch } from "../lib/api.js";
import { badge, button, confirmDelete, debounced, dialog, empty, field, fill, h, header, parseJson, searchBox, select, table, toast } from "../lib/dom.js";
import { showDeliveries } from "../lib/deliveries.js";
import { ago, exactly, fromLocalInput, outcome, period, text, timezone, toLocalInput, tone } from "../lib/format.js";
import { programsIn, programSpaces, RESPONDER } from "../lib/store.js";

const PAGE = 50;
const OUTCOMES = 10;
const BROKEN = ["invalid_spec", "unsupported_source"];
const SENDERS = { github: "GitHub", stripe: "Stripe", slack: "Slack", standard: "Standard Webhooks", bearer: "A bearer token" };
const UNITS = { 1: "seconds", 60: "minutes", 3600: "hours", 86400: "days" };

export default async function show(root, { home, signal }) {
  const list = h("section.groups");
  const search = searchBox("Filter triggers", draw);
  const strips = new Map(); // trigger id -> {lastRun, element}
  let triggers, devices;
  let limit = PAGE;

  async function load() {
    [triggers, { devices }] = await Promise.all([call("GET", "/triggers", undefined, signal), call("GET", "/status", undefined, signal)]);
    return [triggers, devices];
  }

  function draw() {
    const words = search.value.trim().toLowerCase();
    const matching = triggers.filter(({ id, name, program }) => [id, name, program].map(text).join(" ").toLowerCase().includes(words));
    const own = matching.filter((trigger) => !trigger.builtIn);
    const builtIn = matching.filter((trigger) => trigger.builtIn);
    // What is due soonest comes first; what will not fire again, last.
    const rank = ({ nextRunAt, enabled, lastRunAt }) => nextRunAt ?? (enabled ? 1e12 : 2e12) - (lastRunAt ?? 0);
    own.sort((a, b) => rank(a) - rank(b));
    const tabulate = (some) => table(["Trigger", "When", "Next", "Last", ""], some.map(row));
    fill(
      list,
      h(
        "section",
        h("h2", "Yours"),
        own.length ? tabulate(own.slice(0, limit)) : empty(words ? "None matches" : "Nothing is scheduled", "Make a trigger here, or ask the agent: “Remind me at six to call Sam”."),
        own.length > limit && button(`Show more of ${own.length}`, () => draw((limit += PAGE)), { kind: "more", key: "more" }),
      ),
      builtIn.length > 0 && h("section", h("h2", "Built in"), tabulate(builtIn)),
    );
  }

  function row(trigger) {
    const { id, enabled, lastStatus, lastError, owner } = trigger;
    const name = text(trigger.name);
    const target = path`/triggers/${id}`;
    const action = (label, work, role = label) => button(label, () => work().then(refresh), { kind: "quiet", key: `${role} ${id}`, name: `${label}: ${name}` });
    async function runNow() {
      await call("POST", `${target}/run`, { wait: false });
      toast(`Started ${name}`);
    }
    const remove = () => confirmDelete("Delete this trigger?", `${name} will not fire again.`, () => call("DELETE", target));
    const spent = trigger.spentAt !== null;
    const device = devices.find(({ peerId }) => peerId === owner);
    const where = device?.self ? "this device" : text(device?.name || owner) || "the active device";
    let next = ["event", "webhook"].includes(trigger.kind) && !trigger.attempt && !BROKEN.includes(lastStatus) ? "listening" : ago(trigger.nextRunAt);
    if (trigger.running) next = h("a", { href: path`#/runs/${trigger.running}` }, outcome(trigger.runStatus ?? "running"));
    else if (!enabled) next = badge(spent ? "fired" : "paused");
    const attempt = trigger.attempt && h("small.muted", `attempt ${trigger.attempt} of ${text(trigger.retry.attempts ?? 1)}`);
    return [
      [
        h("a.name.clip", { href: `#/runs?${new URLSearchParams({ triggerId: id })}`, "data-key": id }, name),
        h("small.muted.mono", text(trigger.program ?? "")),
        lastError && h("small.problem.clip", { title: lastError }, lastError),
      ],
      schedule(trigger),
      [next, attempt, enabled && h("small.muted", `${trigger.pinned ? "pinned to" : "on"} ${where}`)],
      [
        lastStatus ? outcome(lastStatus) : h("span.muted", "never"),
        trigger.lastRunAt && [" ", h("span.muted.when", ago(trigger.lastRunAt)), strip(trigger)],
        trigger.failedEvents > 0 && h("div.failed", action(`${trigger.failedEvents} failed`, () => showFailed(trigger), "Failed")),
      ],
      [
        trigger.kind === "webhook" ? action("Deliveries", () => showDeliveries(trigger)) : trigger.program !== RESPONDER && action("Run now", runNow),
        !spent && action(enabled ? "Pause" : "Resume", () => call("POST", `${target}/${enabled ? "disable" : "enable"}`), "Switch"),
        !trigger.builtIn && [action("Edit", () => editTrigger(home, trigger)), action("Delete", remove)],
      ],
    ];
  }

  /** The last outcomes, oldest first, read again only when the trigger has run again. */
  function strip({ id, lastRunAt, lastRunId }) {
    const lastRun = `${lastRunAt} ${lastRunId}`;
    const element = strips.get(id)?.element ?? h("div.outcomes");
    if (strips.get(id)?.lastRun !== lastRun) {
      strips.set(id, { lastRun, element });
      const mark = ({ runId, status, startedAt }) =>
        h("a", { href: path`#/runs/${runId}`, tabindex: -1, "data-tone": tone(status), title: `${status}, ${exactly(startedAt)}` });
      call("GET", `${path`/triggers/${id}`}/runs`, undefined, signal).then(
        (runs) => fill(element, runs.slice(0, OUTCOMES).reverse().map(mark)),
        () => strips.delete(id), // the next drawing asks again
      );
    }
    return element;
  }

  const refresh = await watch(2000, load, draw, signal);
  const create = button("New trigger", () => editTrigger(home).then(refresh), { kind: "primary" });
  fill(root, header("Triggers", "Programs that run on a schedule, once, or when something happens.", create), h("div.filters", search), list);
}

function schedule({ kind, spec, nextRunAt, spentAt }) {
  if (kind === "once") {
    // Text is in the spec's own zone, so the daemon's reading of it is shown if there is one.
    const at = nextRunAt ?? spentAt ?? spec.at;
    return typeof at === "string" ? [at, h("small.muted", text(spec.tz ?? ""))] : exactly(at);
  }
  if (kind === "event") return ["on each new", h("small.muted.mono", text(spec.dataset))];
  if (kind === "webhook") return ["on each webhook", h("small.muted.mono", text(spec.verify))];
  if (spec.every_s) return `every ${period(spec.every_s)}`;
  if (!spec.cron) return "–";
  return [h("code", text(spec.cron)), h("small.muted", text(spec.tz ?? "UTC"))];
}

/** Each way to say when: its controls for a spec, and the trigger's kind and spec from their values. */
const WHEN = {
  cron: {
    label: "On a schedule",
    controls: ({ cron, tz = cron ? "UTC" : timezone }) => [
      field("Cron expression", h("input.mono", { name: "cron", required: true, value: cron ?? "0 9 * * 1-5" }), "Minute, hour, day, month, weekday."),
      field("Time zone", h("input", { name: "tz", required: true, value: tz })),
    ],
    define: ({ cron, tz }) => ({ kind: "cron", spec: { cron, tz } }),
  },
  every: {
    label: "At an interval",
    controls({ every_s: seconds = 900 }) {
      const unit = Object.keys(UNITS).findLast((size) => seconds % size === 0) ?? "1";
      return [
        field("Every", h("input", { name: "count", type: "number", step: "any", required: true, value: seconds / unit })),
        field("Unit", select({ name: "unit" }, UNITS, unit)),
      ];
    },
    define: ({ count, unit }) => ({ kind: "cron", spec: { every_s: count * unit, cron: undefined, tz: undefined } }),
  },
  once: {
    label: "Once",
    controls: ({ at }) => field("At", h("input", { name: "at", type: "datetime-local", required: true, value: toLocalInput(at) }), timezone),
    define: ({ at }) => ({ kind: "once", spec: { at: fromLocalInput(at) } }),
  },
  event: {
    label: "When a record is added",
    controls: ({ dataset = "chat_messages", objectId, filter }) => [
      field("Dataset", h("input.mono", { name: "dataset", required: true, value: dataset })),
      field("Object id", h("input.mono", { name: "objectId", value: objectId }), "Not needed for chat_messages or agent_runs."),
      field("Filter", h("input.mono", { name: "filter", value: JSON.stringify(filter), placeholder: '{"text": {"$regex": "urgent"}}' })),
    ],
    define: ({ dataset, objectId, filter }) => ({ kind: "event", spec: { dataset, objectId, filter: parseJson("Filter", filter) } }),
  },
  webhook: {
    label: "When a webhook arrives",
    controls: ({ verify, secret = "local.key.hook" }) => [
      field("Sender", select({ name: "verify" }, SENDERS, verify)),
      field("Secret's name", h("input.mono", { name: "secret", required: true, value: secret }), "Store its value in Settings."),
    ],
    define: ({ verify, secret }) => ({ kind: "webhook", spec: { verify, secret } }),
  },
};

/** The events whose run did not end ok, to run again or to dismiss. */
async function showFailed({ id, name, enabled }) {
  const target = path`/triggers/${id}`;
  const list = h("div");
  function draw(events) {
    const act = (label, route, recordId) =>
      button(label, () => call("POST", `${target}/${route}`, { recordIds: [recordId] }).then(draw), { kind: "quiet", name: `${label}: ${recordId}` });
    const row = ({ recordId, runId, error, at, queued }) => [
      [h("a.mono.clip", { href: path`#/runs/${runId}` }, recordId), h("small.problem.clip", { title: error }, error)],
      h("span.when", exactly(at)),
      [queued ? badge("queued") : act("Retry", "retry", recordId), act("Dismiss", "dismiss", recordId)],
    ];
    fill(list, events.length ? table(["Record", "Failed", ""], events.map(row)) : empty("None is left", ""));
  }
  draw(await call("GET", `${target}/failed`));
  return dialog({
    title: `Failed events of ${text(name)}`,
    body: [!enabled && h("p.muted", "Resume the trigger to run them again."), list],
    action: "Retry all",
    submit: () => call("POST", `${target}/retry`),
  });
}

/** The form for `trigger`, or for a new one. */
function editTrigger(home, trigger) {
  const reminder = { program: "agent:remind@v1", args: { space: home.space, chatId: home.chat, text: "Time to stretch" } };
  const { id, name = "", kind = "cron", spec = {}, nextRunAt, spentAt, lastStatus, args, retry, program: specOfProgram } = trigger ?? reminder;
  const sound = id && !BROKEN.includes(lastStatus);
  const way = spec.every_s ? "every" : kind;
  const controls = h("div.pair", { oninput: debounced(preview) });
  const times = h("div.preview", { role: "status" });
  const labels = Object.fromEntries(Object.entries(WHEN).map(([name, { label }]) => [name, label]));
  const when = select({ name: "when", onchange: choose }, labels, way);
  const programs = h("datalist", { id: "programs" });
  const program = h("input.mono", { name: "program", required: true, list: "programs", value: specOfProgram, oninput: debounced(preview) });
  let asked = 0;

  function choose() {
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
        const lines = next.map((at) => h("li", exactly(at), h("span.muted", " · ", ago(at))));
        content = next.length ? [h("h3", "It will fire"), h("ol", lines)] : `It will fire for each ${when.value === "webhook" ? "delivery that is verified" : "new record that matches"}.`;
        content = [content, warning && h("p.problem", warning)];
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
  const asShown = JSON.stringify(entered());
  return dialog({
    title: id ? "Edit trigger" : "New trigger",
    body: [
      h("div.pair", field("Name", h("input", { name: "name", required: true, value: text(name) })), field("When", when)),
      controls,
      times,
      field("Program", program),
      programs,
      field("Arguments", h("textarea.mono", { name: "args", rows: 5, spellcheck: "false" }, text(args))),
      h(
        "div.pair",
        field("Attempts", h("input", { name: "attempts", type: "number", min: 1, max: 100, required: true, value: retry?.attempts ?? 1 }), "More than 1 retries a run that fails."),
        field("Seconds before a retry", h("input", { name: "backoffS", type: "number", min: 0, step: "any", required: true, value: retry?.backoffS ?? 10 }), "It doubles each time."),
      ),
    ],
    action: id ? "Save" : "Create",
    async submit(values) {
      const fields = { name: values.name, program: values.program, args: parseJson("Arguments", values.args) };
      const attempts = Number(values.attempts);
      fields.retry = attempts > 1 ? { attempts, backoffS: Number(values.backoffS) } : {};
      // Timing that was not touched is not sent, since a new spec arms the trigger afresh.
      if (!sound || JSON.stringify(entered()) !== asShown) Object.assign(fields, timing());
      const saved = await (id ? call("PATCH", path`/triggers/${id}`, fields) : call("POST", "/triggers", fields));
      if (!id && saved.kind === "webhook") setTimeout(showDeliveries, 0, saved); // with its address
    },
  });
}
