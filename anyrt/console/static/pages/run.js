// One run: how it ended, and its spans and effects as a tree.

import { call, path, pause, stream, watch } from "../lib/api.js";
import { badge, button, dialog, empty, facts, field, fill, h, header, parseJson, toast } from "../lib/dom.js";
import { amount, awaited, dollars, duration, exactly, isUnended, outcome, text, tokens } from "../lib/format.js";
import { openQuestions, questionList } from "../lib/questions.js";
import { undoButton } from "../lib/undo.js";

const FIRST_RECORDS = 200; // a screenful or two; the next page follows once they are shown
const SHOWN_CHARS = 20_000;
const MAX_LIVE_STEPS = 2000; // past this, a run is paged by hand like a finished one
const HOUSEKEEPING = /^(kernel\.boot|runtime\.get|module\.resolve|time\.(now|zones?)|mailbox\.drain|(fuel|cost)\.state)$/;
const CONVERSATION = /^(llm\.chat|cell|any\.chat_send|autorecall\.plan)$/; // the rest is the loop's own work
const CONFINED_BY = {
  conversation: "it is a conversation",
  subcell: "it runs a cell",
  parent: "a confined run started it",
  program: "it loads a program that a confined run wrote",
  trigger: "a confined run wrote its trigger",
};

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
  overview(top, first, undo);
  fill(root, h("a", { href: "#/runs" }, "← Runs"), top, questions.element, below);

  if (isUnended(first.run.status)) {
    const ended = new AbortController();
    async function look() {
      const [{ run, trace, children }, open] = await Promise.all([load(1), openQuestions(signal, id), undo.look()]);
      const shared = run.waitingFor?.kind === "question" && !open.length; // another run asked the same first
      if (shared) open.push(await call("GET", path`/questions/${run.waitingFor.id}`, undefined, signal));
      return { run, children, open, trace: trace && { header: trace.header, ending: trace.ending } };
    }
    function draw(now) {
      overview(top, now, undo);
      questions.update(now.open);
      if (!isUnended(now.run.status)) ended.abort();
    }
    refresh = await watch(1000, look, draw, AbortSignal.any([signal, ended.signal]));
  }

  async function showOnceBegun(detail) {
    while (!detail.trace && isUnended(detail.run.status) && !signal.aborted) {
      fill(below, empty("It has no steps to show yet", "They appear here once it has begun."));
      await pause(1000, signal);
      detail = await load(FIRST_RECORDS).catch(() => detail);
    }
    if (detail.trace) showSteps(below, target, detail, refresh, signal);
    else fill(below, empty("Its trace is not here", "It has expired, or is kept only on the device that made the run."));
  }
  showOnceBegun(first);
}

function showSteps(element, target, first, onEnd, signal) {
  const steps = timeline(target, first.trace.header.origin === "chat");
  const more = button("Show more steps", showMore, { kind: "more" });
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
    more.hidden = true;
    async function onFrame(event, page) {
      if (event === "end") {
        await onEnd();
        ended.abort();
      } else if (steps.count() < MAX_LIVE_STEPS) append(page);
      else more.hidden = false;
    }
    stream(() => [`${target}/stream?offset=${offset}`], onFrame, AbortSignal.any([signal, ended.signal]));
  } else if (first.trace.more) requestAnimationFrame(() => setTimeout(() => more.click()));
  const toggle = h("input", { type: "checkbox", onchange: () => steps.element.classList.toggle("everything") });
  fill(element, h("div.head", h("h2", "Timeline"), h("label.check", toggle, "Show housekeeping")), steps.element, more);
}

function signalDialog({ runId, waitingFor }) {
  async function submit({ name, payload }) {
    await call("POST", path`/runs/${runId}/signals/${name}`, payload.trim() ? parseJson("Payload", payload) : null);
    toast(`Sent ${name}.`);
  }
  const body = [
    field("Name", h("input", { name: "name", required: true, value: waitingFor?.name })),
    field("Payload", h("textarea.mono", { name: "payload", rows: 4 }), "JSON. Leave it empty to send none."),
  ];
  return dialog({ title: "Send a signal", body, action: "Send", submit });
}

function overview(element, { run, trace, children }, undo) {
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
        Trigger: run.triggerId && h("a", { href: `#/runs?${new URLSearchParams({ triggerId: run.triggerId })}` }, text(run.triggerId)),
        Parent: run.parent && h("a.mono", { href: path`#/runs/${run.parent}` }, run.parent),
        Children: counted.length > 0 && h("a", { href: `#/runs?${new URLSearchParams({ parent: run.runId })}` }, counted.join(", ")),
        Device: !trace && run.device && text(run.device),
        Started: exactly(run.startedAt),
        Took: run.durationMs !== undefined && duration(run.durationMs),
        Fuel: ending && amount(ending.metrics.fuel_used),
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

const failure = ({ type, message, traceback }) => [h("p.problem", h("strong", type), `: ${message}`), traceback && h("pre", traceback)];

function value(label, content) {
  const whole = text(content) ?? "null";
  const block = h("pre.value", { tabindex: 0 }, whole.slice(0, SHOWN_CHARS));
  const rest = whole.length > SHOWN_CHARS && button(`Show all ${amount(whole.length)} characters`, () => fill(block, whole), { kind: "quiet" });
  if (rest) block.append("…\n", rest);
  return h("div.field", label && h("h3", label), block);
}

/** A record's value. One that was too large to keep in the record is fetched when asked for. */
function recorded(label, record, name, target) {
  if (!record.spilled?.includes(name)) return value(label, record[name]);
  const load = async () => element.replaceWith(value(label, (await call("GET", `${target}/records/${record.seq}`))[name]));
  const element = h("div.field", h("h3", label), button(`Load ${amount(record[name].bytes)} bytes`, load));
  return element;
}

function hint({ input, spilled }) {
  if (spilled?.includes("input")) return "";
  const { url, spec, key, code, tier, query, dataset, seconds, body } = input ?? {};
  return String(text(url ?? spec ?? key ?? code ?? query ?? dataset ?? tier ?? seconds ?? body?.text) ?? "").slice(0, 200);
}

function timeline(target, isConversation) {
  const element = h("div.card.timeline");
  const open = []; // spans that have begun and not ended, outermost first
  let count = 0;
  let longest = 1;

  /** A row that builds its content when first opened, since most never are. */
  function step(begin) {
    const name = begin.effect ?? begin.name;
    const routine = isConversation && !open.length ? !CONVERSATION.test(name) : HOUSEKEEPING.test(name);
    const marks = h("span.marks", badge("running", "busy"));
    const values = h("div.values");
    const children = h("div.children");
    let end;
    function showValues() {
      if (!row.open) return;
      const code = name === "cell" && begin.input?.code;
      fill(
        values,
        end?.error && h("div.failure", failure(end.error)),
        h("div.pair", code ? value("Code", code) : recorded("Input", begin, "input", target), (end?.output ?? null) !== null && recorded("Output", end, "output", target)),
      );
    }
    const title = h("summary", h("span.seq", begin.seq), h("span.what", name), h("span.hint", hint(begin)), marks);
    const row = h(`details.step.${begin.kind}`, { ontoggle: showValues }, title, values, children);
    function finish(record) {
      end = record;
      const { durMs = 0, charge, mutations, mocked } = record.meta ?? {};
      const { usage, costUsd, estimated } = charge ? { usage: charge.tokens ?? {}, costUsd: charge.usd, estimated: charge.estimated } : (record.meta ?? {});
      const meter = h("i.meter");
      meter.style.setProperty("--ms", durMs);
      element.style.setProperty("--longest", (longest = Math.max(longest, durMs)));
      row.classList.toggle("housekeeping", routine && !record.error);
      fill(
        marks,
        record.error && badge(record.error.type, "bad"),
        (mutations > 0 || record.meta?.class === "mutate") && badge("write", "warn"),
        mocked > 0 && badge("mocked"),
        usage && badge(`${amount(tokens(usage))} tokens${costUsd ? ` · ${dollars(costUsd, estimated)}` : ""}`),
        h("span.took", duration(durMs)),
        meter,
      );
      showValues();
    }
    return { row, children, finish, mark: (status) => fill(marks, outcome(status)) };
  }

  // What the host did for the person's sake stands outside the spans, which may be folded.
  const answers = new Map();
  let isConfined = false;
  function confined({ why }) {
    if (!isConfined) element.append(h("p.aside", `Confined, because ${CONFINED_BY[why] ?? why}`));
    isConfined = true;
  }
  function asked({ id, about, text: question }) {
    answers.set(id, h("span.marks", badge("open", "warn")));
    const title = h("summary", h("span.seq", "?"), h("span.what", about), h("span.hint", question.split("\n", 1)), answers.get(id));
    element.append(h("details.step.decision", title, h("div.values", h("p.asked", question))));
  }

  function add(record) {
    const parent = open.at(-1)?.children ?? element;
    if (record.printed) parent.append(h("pre.printed", record.printed.trimEnd()));
    const status = { parked: "waiting", resume: "running" }[record.kind];
    if (status) for (const span of open) span.mark(status);
    if (record.phase === "end") open.pop()?.finish(record);
    else if (record.kind === "effect" || record.kind === "span") {
      const next = step(record);
      parent.append(next.row);
      count += 1;
      if (record.kind === "span") open.push(next);
      else next.finish(record);
    } else if (record.kind === "resume") parent.append(h("p.aside", `Resumed from its trace, ${exactly(record.at)}`));
    else if (record.kind === "parked") parent.append(h("p.aside", `Parked ${exactly(record.at)}, to wait ${awaited(record.waitsFor)}`));
    else if (record.kind === "confined") confined(record);
    else if (record.kind === "asked") asked(record);
    else if (record.kind === "answered") fill(answers.get(record.id), badge(record.answer ?? "not answered", record.answer === "deny" ? "bad" : "plain"));
    else if (record.kind === "damaged") parent.append(h("p.aside", "A line of the trace is damaged here"));
    else if (record.kind === "cell") parent.append(h("p.aside", `${record.ok ? "Returned" : "Ended"} after ${duration(record.metrics.duration_ms)}`));
  }

  return { element, add: (records) => records.forEach(add), count: () => count };
}
