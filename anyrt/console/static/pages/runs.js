// Runs as they happen, and what they add up to by day.

import { call, stream, watch } from "../lib/api.js";
import { button, debounced, dialog, empty, field, fill, h, header, released, searchBox, select, table } from "../lib/dom.js";
import { ago, amount, awaited, dollars, duration, outcome, text, tokens } from "../lib/format.js";
import { triggerName } from "../lib/names.js";
import { keepFilter, withQuery } from "../lib/places.js";

const STATUSES = { "": "Any outcome", running: "Running", queued: "Queued", waiting: "Waiting", ok: "Ok", FAILED: "Failed", interrupted: "Interrupted" };
const MIXED_IN = 5; // of the queued and of the waiting, in a list that has finished runs too
const CHARTS = [
  { title: "Runs", key: "runs", tone: "busy", format: amount },
  { title: "Failed or stopped", key: "failures", tone: "bad", format: amount },
  { title: "Spend", key: "costUsd", estimated: "estimatedUsd", tone: "warn", format: dollars },
];
const dayName = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

export default async function show(root, { query, signal }) {
  const charts = h("div.charts", { tabindex: 0, role: "group", "aria-label": "By day" });
  const budget = h("p.muted");
  const list = h("section");
  let following;

  function follow() {
    following?.abort();
    following = new AbortController();
    const loaded = Promise.withResolvers();
    async function draw(_, listing) {
      await released();
      fill(list, rows(listing, query));
      loaded.resolve();
    }
    stream(() => [`/runs/stream?${query}`], draw, AbortSignal.any([signal, following.signal])).catch(loaded.reject);
    return loaded.promise;
  }

  function narrow(name, value) {
    if (signal.aborted) return;
    query.delete("before");
    keepFilter(query, name, value);
    follow();
  }

  const search = searchBox("Search runs", debounced(() => narrow("q", search.value.trim())), { maxlength: 200, value: query.get("q") });
  const status = select({ "aria-label": "Outcome", onchange: () => narrow("status", status.value) }, STATUSES, query.get("status"));
  const day = h("input", { type: "date", "aria-label": "Day", min: "1970-01-01", max: "9998-12-31", value: query.get("day"), onchange: () => day.validity.valid && narrow("day", day.value) });
  const only = query.get("program") ?? query.get("parent") ?? (query.has("triggerId") && triggerName(query.get("triggerId")));
  const clear = only && h("a.chip", { href: "#/runs", title: "Show all runs" }, only, " ✕");
  fill(root, header("Runs", "Every conversation, trigger and call, from all devices."), charts, budget, h("div.filters", search, status, day, clear), list);
  const drawCharts = (days) => fill(charts, CHARTS.map((kind) => chart(kind, days)));
  const poll = (path, draw) => watch(5000, () => call("GET", path, undefined, signal), draw, signal);
  const drawSpend = (spend) => fill(budget, spentToday(spend), " ", button("Change today's limit", () => limitDialog(spend, drawSpend), { kind: "quiet", key: "limit" }));
  await Promise.all([follow(), poll("/runs/daily", drawCharts), poll("/spend", drawSpend)]);
}

function limitDialog({ limitUsd }, onSet) {
  const input = h("input", { name: "usd", type: "number", min: 0.01, step: "any", required: true, value: limitUsd });
  const body = field("US dollars", input, "For today only. Runs that wait for the limit go on if this leaves room.");
  return dialog({ title: "Today's limit", body, action: "Save", submit: ({ usd }) => call("POST", "/spend", { limitUsd: Number(usd) }).then(onSet) });
}

function spentToday({ spentUsd, estimatedUsd, limitUsd, allDevices }) {
  const limit = limitUsd === null ? ", with no limit" : ` of the ${dollars(limitUsd)} allowed`;
  const estimate = estimatedUsd ? ` ${dollars(estimatedUsd)} of that is an estimate, which ~ marks.` : "";
  return `Spent today${allDevices ? "" : " on this device"}: ${dollars(spentUsd, estimatedUsd)}${limit}.${estimate}`;
}

function rows({ live, runs, next }, query) {
  const narrowed = (values) => withQuery("runs", { ...Object.fromEntries(query), ...values });
  const onwards = next && h("a.button.more", { href: narrowed({ before: next }), "data-key": "older" }, query.has("q") ? "Search older runs" : "Older runs");
  if (!live.length && !runs.length) {
    if (next) return [empty("No match so far", "A search looks through 10,000 runs at a time."), onwards];
    return query.size
      ? empty("No run matches", "Try fewer words, or another outcome or day.")
      : empty("Nothing has run yet", "Say something in ", h("a", { href: "#/chat" }, "Chat"), ", or try the ", h("a", { href: "#/scratchpad" }, "scratchpad"), ".");
  }
  const row = (run) => [
    [
      h("a.name.clip", { href: `#/runs/${encodeURIComponent(run.runId)}`, "data-key": run.runId }, text(run.title || run.program)),
      run.title && run.title !== run.program && h("small.muted.mono.clip", text(run.program)),
      run.errorMessage && h("small.muted.clip", { title: text(run.errorMessage) }, text(run.errorMessage)),
    ],
    [outcome(run.status), run.errorType && h("small.muted.clip", text(run.errorType)), run.waitingFor && h("small.muted.clip", { title: awaited(run.waitingFor) }, awaited(run.waitingFor))],
    ago(run.startedAt),
    duration(run.durationMs),
    tokens(run.tokens) ? amount(tokens(run.tokens)) : "",
    run.costUsd ? dollars(run.costUsd, run.estimatedUsd) : "",
  ];
  const having = (status) => live.filter((run) => run.status === status);
  const cut = query.has("status") || query.has("parent") ? [] : ["queued", "waiting"].filter((status) => having(status).length > MIXED_IN);
  const left = cut.flatMap((status) => having(status).slice(MIXED_IN));
  const all = (status) => h("a", { href: narrowed({ status }) }, `Show all ${status} runs`);
  return [
    cut.length > 0 && h("p.actions", h("span.muted", "Only the newest of the runs that wait are listed."), cut.map(all)),
    table(["Run", "Outcome", "Started", "Took", "Tokens", "Cost"], [...live.filter((run) => !left.includes(run)), ...runs].map(row)),
    onwards,
  ];
}

function chart({ title, key, estimated, tone, format }, days) {
  const values = days.map((day) => day[key]);
  const highest = Math.max(...values);
  const name = (day) => dayName.format(new Date(day.day));
  function column(day) {
    const element = h("i", { title: `${name(day)}: ${format(day[key], day[estimated])}`, "data-tone": day[key] ? tone : "plain" });
    element.style.setProperty("--share", day[key] / (highest || 1));
    return element;
  }
  const today = format(values.at(-1), days.at(-1)[estimated]);
  const summary = `${title} by day: ${today} today, at most ${format(highest)}`;
  return h(
    "figure.card.chart",
    h("figcaption", h("span.muted", title), h("strong", format(values.reduce((sum, value) => sum + value), days.some((day) => day[estimated])))),
    h("div.columns", { role: "img", "aria-label": summary }, days.map(column)),
    h("div.axis.muted", h("span", name(days[0])), h("span", `today ${today}`)),
  );
}
