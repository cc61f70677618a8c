// One run: how it ended, and its spans and effects as a tree.

import { call, path, pause, stream, watch } from "../lib/api.js";
import { badge, button, checkbox, dialog, empty, facts, field, fill, h, header, toast } from "../lib/dom.js";
import { amount, awaited, dollars, duration, exactly, isUnended, outcome, text, tokens } from "../lib/format.js";
import { parseTyped } from "../lib/json.js";
import { deviceNamer, triggerName } from "../lib/names.js";
import { backLink, withQuery } from "../lib/places.js";
import { openQuestions, questionList } from "../lib/questions.js";
import { undoButton } from "../lib/undo.js";
import { timeline } from "../runs/timeline.js";
import { failure, hint, recorded, value } from "../runs/values.js";

const FIRST_RECORDS = 200; // a screenful or two; the next page follows once they are shown
const LIVE_ROWS = 400; // of a run that goes on, the latest
const SKIMMED = 50; // the effects shown of a page that the run has already left behind

export default async function show(root, { args: [id], signal }) {
  const target = path`/runs/${id}`;
  const load = (limit) => call("GET", `${target}?limit=${limit}`, undefined, signal);
  const first = await load(FIRST_RECORDS);
  const top = h("section.overview");
  const questions = questionList();
  const below = h("section");
  let refresh = () => {};
  const undo = undoButton(id);
  undo.look();
  const underWay = h("section.now");
  overview(top, first, undo);
  fill(root, backLink("runs", "Runs"), top, questions.element, underWay, below);

  if (isUnended(first.run.status)) {
    const ended = new AbortController();
    async function look() {
      const [{ run, trace, children, now }, open] = await Promise.all([load(1), openQuestions(signal, id), undo.look()]);
      const shared = run.waitingFor?.kind === "question" && !open.length; // another run asked the same first
      if (shared) open.push(await call("GET", path`/questions/${run.waitingFor.id}`, undefined, signal));
      return { run, children, open, now, trace: trace && { header: trace.header, ending: trace.ending } };
    }
    function draw(detail) {
      overview(top, detail, undo);
      fill(underWay, detail.now && happening(detail.now));
      questions.update(detail.open);
      if (!isUnended(detail.run.status)) ended.abort();
    }
    refresh = await watch(1000, look, draw, AbortSignal.any([signal, ended.signal]));
  }

  async function showOnceBegun(detail) {
    while (!detail.trace && isUnended(detail.run.status) && !signal.aborted) {
      fill(below, detail.run.status === "queued" ? empty("It is waiting for its turn", "Its steps appear here once it has begun.") : empty("It has no steps to show yet", "They appear here once they are written."));
      await pause(1000, signal);
      detail = await load(FIRST_RECORDS).catch(() => detail);
    }
    if (detail.trace) showSteps(below, target, detail, refresh, signal);
    else fill(below, empty("Its trace is not here", "It has expired, or is kept only on the device that made the run."));
  }
  showOnceBegun(first);
}

/** What the trace does not have yet. */
function happening({ calls, printed, text: draft }) {
  const line = (call) => h("p.call", badge("under way", "busy"), h("span.what", call.effect), h("span.mono.clip.muted", hint(call)), h("span.took", duration(call.durMs)));
  const latest = (words) => words && h("pre.printed", words.split("\n").slice(-12).join("\n").slice(-2000));
  return [h("h2", "Now"), h("div.card", calls.length ? calls.map(line) : h("p.call", badge("computing", "busy")), latest(printed.trimEnd()), latest(draft))];
}

function showSteps(element, target, first, onEnd, signal) {
  const steps = timeline(target, first.trace.header.origin === "chat");
  const more = button("Show more steps", showMore, { kind: "more" });
  const leftOut = h("p.aside", { hidden: true }, "Only the latest steps are shown. Once the run has ended, reload to read them from the start.");
  let offset;
  function append(page) {
    steps.add(page.records);
    offset = page.next;
    more.hidden = !page.more;
  }
  async function showMore() {
    append((await call("GET", `${target}?offset=${offset}`)).trace);
  }
  append(first.trace);

  if (!first.trace.ending) {
    const ended = new AbortController();
    const box = steps.element;
    let isFollowing = true;
    box.classList.add("live");
    for (const type of ["wheel", "pointerdown", "keydown"]) box.addEventListener(type, () => (isFollowing = false), { passive: true });
    box.onscroll = () => (isFollowing ||= box.scrollHeight - box.scrollTop - box.clientHeight < 4);
    const toEnd = () => requestAnimationFrame(() => isFollowing && (box.scrollTop = box.scrollHeight));
    function follow({ records, next, more: isBehind }) {
      const room = isBehind ? SKIMMED : LIVE_ROWS;
      const shown = records.filter(({ kind }, index) => kind !== "effect" || index >= records.length - room);
      const skips = shown.length < records.length;
      if (skips) steps.keep(0);
      append({ records: shown, next });
      if (steps.keep(LIVE_ROWS) || skips) leftOut.hidden = false;
      toEnd();
    }
    more.hidden = true;
    toEnd();
    async function onFrame(event, page) {
      if (event === "end") {
        await onEnd();
        ended.abort();
      } else follow(page);
    }
    stream(() => [`${target}/stream?offset=${offset}`], onFrame, AbortSignal.any([signal, ended.signal]));
  } else if (first.trace.more) requestAnimationFrame(() => setTimeout(() => more.click()));
  const toggle = checkbox("everything", "Show housekeeping", { onchange: () => steps.element.classList.toggle("everything") });
  fill(element, h("div.head", h("h2", "Timeline"), toggle), leftOut, steps.element, more);
}

function deviceName(id) {
  const element = h("span", text(id));
  call("GET", "/status").then(({ devices }) => devices.filter(({ peerId }) => peerId === id).forEach((device) => fill(element, deviceNamer(devices)(device))), () => {});
  return element;
}

function signalDialog({ runId, waitingFor }) {
  async function submit({ name, payload }) {
    await call("POST", path`/runs/${runId}/signals/${name}`, payload.trim() ? parseTyped("The payload", payload) : null);
    toast(`Sent ${name}.`);
  }
  const body = [
    field("Name", h("input", { name: "name", required: true, value: waitingFor?.name })),
    field("Payload", h("textarea.mono", { name: "payload", rows: 4 }), "JSON. Leave it empty to send none."),
  ];
  return dialog({ title: "Send a signal", body, action: "Send", submit });
}

function overview(element, { run, trace, children, now }, undo) {
  const { header: begun, ending } = trace ?? {};
  async function stop(hard) {
    await call("POST", path`/break/${run.runId}`, { hard });
    if (!hard) toast("Asked. If it takes no notice, it is stopped in 20 seconds.");
  }
  const actions = [
    button("Send a signal", () => signalDialog(run), { key: "signal" }),
    run.status === "running" && button("Ask it to wrap up", () => stop(false), { key: "wrap up" }),
    button("Stop now", () => stop(true), { key: "stop" }),
  ];
  const counted = Object.entries(children).map(([status, count]) => `${count.toLocaleString("en")} ${status.toLowerCase()}`);
  const used = run.tokens ?? {};
  const split = `${used.in} in, ${used.out} out, ${used.cacheRead} read from cache, ${used.cacheWrite} written to it`;
  fill(
    element,
    header(h("span.clip", text(run.title || run.program)), h("span.mono", run.runId), isUnended(run.status) && actions, undo.element),
    h(
      "div.card",
      facts({
        Outcome: outcome(run.status),
        Waiting: run.waitingFor && awaited(run.waitingFor),
        Program: text(run.program),
        Trigger: run.triggerId && h("a", { href: withQuery("runs", { triggerId: run.triggerId }) }, triggerName(text(run.triggerId))),
        Parent: run.parent && h("a.mono", { href: path`#/runs/${run.parent}` }, run.parent),
        Children: counted.length > 0 && h("a", { href: withQuery("runs", { parent: run.runId }) }, counted.join(", ")),
        Device: !trace && run.device && deviceName(run.device),
        Started: exactly(run.startedAt),
        Took: run.durationMs !== undefined && duration(run.durationMs),
        Fuel: (ending || now?.fuelUsed > 0) && amount(ending?.metrics.fuel_used ?? now.fuelUsed),
        Effects: text(run.effects),
        Model: run.model && text(run.model),
        Tokens: tokens(used) > 0 && h("span", { title: split }, amount(tokens(used))),
        Cost: tokens(used) > 0 && dollars(run.costUsd, run.estimatedUsd),
      }),
    ),
    ending?.error && h("div.card.failure", failure(ending.error)),
    h(
      "div.pair",
      text(begun?.args ?? {}) !== "{}" && value("Arguments", begun.args),
      ending?.ok && recorded("Result", ending, "value", path`/runs/${run.runId}`),
    ),
    begun?.source && h("details", h("summary", "Inline source"), value("", begun.source)),
  );
}
