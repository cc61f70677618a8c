// A run's spans and effects, as a tree.

import { badge, fill, h } from "../lib/dom.js";
import { amount, awaited, dollars, duration, exactly, outcome, tokens } from "../lib/format.js";
import { failure, hint, recorded, value } from "./values.js";

const HOUSEKEEPING = /^(kernel\.boot|runtime\.get|module\.resolve|time\.(now|zones?)|mailbox\.drain|(fuel|cost)\.state)$/;
const CONVERSATION = /^(llm\.chat|cell|any\.chat_send|autorecall\.plan)$/; // the rest is the loop's own work
const CONFINED_BY = {
  conversation: "it is a conversation",
  subcell: "it runs a cell",
  parent: "a confined run started it",
  program: "it loads a program that a confined run wrote",
  trigger: "a confined run wrote its trigger",
};

export function timeline(target, isConversation) {
  const element = h("div.card.timeline");
  const open = []; // spans that have begun and not ended, outermost first
  const rows = []; // that have ended, oldest first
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
      rows.push(row);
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
    if (record.printed) rows.push(parent.appendChild(h("pre.printed", { tabindex: 0 }, record.printed.trimEnd())));
    const status = { parked: "waiting", resume: "running" }[record.kind];
    if (status) for (const span of open) span.mark(status);
    if (record.phase === "end") open.pop()?.finish(record);
    else if (record.kind === "effect" || record.kind === "span") {
      const next = step(record);
      parent.append(next.row);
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

  /** Drop all but the latest rows. Returns whether there were more. */
  function keep(count) {
    const dropped = rows.splice(0, Math.max(0, rows.length - count));
    for (const row of dropped) row.remove();
    return dropped.length > 0;
  }

  return { element, add: (records) => records.forEach(add), keep };
}
