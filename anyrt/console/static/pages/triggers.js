// What is scheduled, how it has fared, and a form for more.

import { call, path, watch } from "../lib/api.js";
import { badge, button, confirmDelete, dialog, empty, field, fill, h, header, searchBox, table, toast } from "../lib/dom.js";
import { ago, exactly, outcome, text, tone } from "../lib/format.js";
import { parseTyped } from "../lib/json.js";
import { deviceNamer, namer } from "../lib/names.js";
import { keepFilter, withQuery } from "../lib/places.js";
import { RESPONDER } from "../lib/store.js";
import { showDeliveries } from "../triggers/deliveries.js";
import { showFailed } from "../triggers/failed.js";
import { editTrigger } from "../triggers/form.js";
import { dismissMissed, isBroken, isStranded, newlyMissed, troubles } from "../triggers/health.js";
import { schedule } from "../triggers/timing.js";

const PAGE = 50;
const OUTCOMES = 10;

/** What is due soonest comes first; what will not fire again, last. */
const rank = ({ nextRunAt, enabled, lastRunAt }) => nextRunAt ?? (enabled ? 1e12 : 2e12) - (lastRunAt ?? 0);

export default async function show(root, { home, query, signal }) {
  const list = h("section.groups");
  const search = searchBox("Filter triggers", () => (keepFilter(query, "q", search.value), draw()), { value: query.get("q") });
  const strips = new Map(); // trigger id -> {lastRun, element}
  // A trigger keeps its place for as long as the page is open, so that no click lands on another.
  const ranks = new Map();
  const troubled = new Set();
  let triggers, devices, nameOf;
  let limit = PAGE;

  async function load() {
    [triggers, { devices }] = await Promise.all([call("GET", "/triggers", undefined, signal), call("GET", "/status", undefined, signal)]);
    return [triggers, devices];
  }

  function draw() {
    const words = search.value.trim().toLowerCase();
    const matching = triggers.filter(({ id, name, program }) => [id, name, program].map(text).join(" ").toLowerCase().includes(words));
    nameOf = namer(triggers, ({ id }) => id);
    const isFirst = !ranks.size;
    for (const trigger of triggers) {
      if (!ranks.has(trigger.id)) ranks.set(trigger.id, isFirst ? rank(trigger) : -ranks.size);
      if (troubles(trigger, devices).length) troubled.add(trigger.id);
    }
    const { attention = [], own = [], builtIn = [] } = Object.groupBy(matching, (trigger) => (troubled.has(trigger.id) ? "attention" : trigger.builtIn ? "builtIn" : "own"));
    own.sort((a, b) => ranks.get(a.id) - ranks.get(b.id));
    const room = (some) => some.length > limit && button(`Show more of ${some.length}`, () => draw((limit += PAGE)), { kind: "more", key: "more" });
    const tabulate = (some) => table(["Trigger", "When", "Next", "Last", ""], some.slice(0, limit).map(row));
    fill(
      list,
      attention.length > 0 && h("section.attention", h("h2", "Needs attention"), tabulate(attention), room(attention)),
      (own.length > 0 || !attention.length) && h(
        "section",
        h("h2", "Yours"),
        own.length ? tabulate(own) : empty(words ? "None matches" : "Nothing is scheduled", "Make a trigger here, or ask the agent: “Remind me at six to call Sam”."),
        room(own),
      ),
      builtIn.length > 0 && h("section", h("h2", "Built in"), tabulate(builtIn), room(builtIn)),
    );
  }

  function row(trigger) {
    const { id, enabled, lastStatus, lastError, owner } = trigger;
    const name = nameOf(trigger);
    const target = path`/triggers/${id}`;
    const action = (label, work, role = label) => button(label, () => work().then(refresh), { kind: "quiet", key: `${role} ${id}`, name: `${label}: ${name}` });
    const start = (event) => call("POST", `${target}/run`, { wait: false, event }).then(() => toast(`Started ${name}`));
    const runNow = () => (trigger.kind === "event" ? runWithEvent(trigger, start) : start());
    const remove = () => confirmDelete("Delete this trigger?", `${name} will not fire again.`, () => call("DELETE", target));
    const spent = trigger.spentAt !== null;
    const device = devices.find(({ peerId }) => peerId === owner);
    const where = device?.self ? "this device" : device ? deviceNamer(devices)(device) : text(owner ?? "") || "the active device";
    let next = ["event", "webhook"].includes(trigger.kind) && !trigger.attempt && !isBroken(trigger) ? "listening" : ago(trigger.nextRunAt);
    if (trigger.running) next = h("a", { href: path`#/runs/${trigger.running}` }, outcome(trigger.runStatus ?? "running"));
    else if (!enabled) next = badge(spent ? "fired" : "paused");
    else if (isStranded(trigger, devices)) next = badge("stuck", "bad");
    const attempt = trigger.attempt && h("small.muted", `attempt ${trigger.attempt} of ${text(trigger.retry.attempts ?? 1)}`);
    return [
      [
        h("a.name.clip", { href: withQuery("runs", { triggerId: id }), "data-key": id }, name),
        h("small.muted.mono", text(trigger.program ?? "")),
        troubles(trigger, devices).map((why) => h("small.why", why)),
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
        newlyMissed(trigger) > 0 && action("Dismiss", () => dismissMissed(trigger).then(draw)),
        isStranded(trigger, devices) && action("Unpin", () => call("PATCH", target, { owner: null })),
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

function runWithEvent({ name, spec }, start) {
  const example = spec.dataset === "chat_messages" ? { text: "Hello" } : {};
  const body = field("Event", h("textarea.mono", { name: "event", rows: 6, spellcheck: "false" }, text(example)), 'JSON. The program gets it as args["event"].');
  return dialog({ title: `Run ${text(name)}`, body, action: "Run", submit: ({ event }) => start(parseTyped("The event", event)) });
}
