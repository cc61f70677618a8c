// What the agent is doing in a chat: its words as they are written, its steps, and whether it waits.

import { call, path, pause, watch } from "../lib/api.js";
import { button, fill, h } from "../lib/dom.js";
import { awaited, duration, text } from "../lib/format.js";
import { render } from "../lib/markdown.js";
import { records, RESPONDER } from "../lib/store.js";
import { attached, runOf } from "./bubbles.js";

const SHOWN_STEPS = 5;
const SHOWN_RUNS = 5;
const CHARS_PER_MS = 100; // a long draft is drawn less often

const isOfInterest = ({ name, kind }) => name !== "help" && kind !== "setup";
const wordsOf = ({ name, label, refs }) => label?.replace(/\{([\w.|]+)\}/g, (_, key) => text(refs?.[key] ?? "…")) ?? name;

/** What the messages alone say of the turn that they end in. */
function turnOf(all, agentName) {
  const messages = all.filter((message) => !attached(message, "question") && !attached(message, "oauth_request"));
  const last = messages.findLast(({ control }) => !control);
  const since = messages.slice(messages.findLastIndex(({ control, agent }) => !control && agent?.done !== false) + 1);
  const isAnswered = !last || (last.agent && (last.agent.name || agentName) === agentName);
  return {
    isInterim: last?.agent?.done === false,
    // A message that is stopped before a run has taken it is never answered.
    isUnanswered: !isAnswered && !since.some(({ control }) => control?.hard),
    wasAskedToStop: since.some(({ control }) => control),
  };
}

/** `onChat` gets each new description of the chat, and null once that is deleted. */
export function chatActivity({ home, id, post }, onChat, signal) {
  let [messages, runs, isPaused] = [[], [], false];
  let live = null; // {run, reply, text, steps, cell} of the conversation that is at work
  let refresh = async () => {};

  const draft = h("div.bubble");
  const writing = h("article.draft", { hidden: true }, draft);
  const steps = h("ol.steps", { "aria-label": "Steps" });
  const parked = h("div.parked");
  const typing = h("div.typing", { role: "status", hidden: true }, h("i"), h("i"), h("i"), h("span"));
  const paused = h("p.aside", { hidden: true }, "The chat responder is paused, so nobody will answer. Resume it in ", h("a", { href: "#/triggers" }, "Triggers"), ".");
  // A cell is first asked to stop, so that it can finish a write. Anything else has nothing to finish.
  const stop = button("Stop", () => post({ control: { kind: "break", hard: !live?.cell || turnOf(messages, home.agentName).wasAskedToStop } }));

  function draw() {
    const { isInterim, isUnanswered, wasAskedToStop } = turnOf(messages, home.agentName);
    const waiting = runs.filter(({ status }) => status === "waiting");
    const isWorking = Boolean(live) || runs.some(({ status }) => ["running", "queued"].includes(status));
    stop.hidden = !isWorking && (waiting.length > 0 || !(isInterim || isUnanswered));
    stop.textContent = wasAskedToStop ? "Stop now" : "Stop";
    paused.hidden = stop.hidden || isWorking || !isPaused;
    const start = live?.text.trim().slice(0, 2000);
    writing.hidden = !start || messages.slice(-8).some((message) => runOf(message) === live.run && message.text?.trim().startsWith(start));
    typing.hidden = stop.hidden || !paused.hidden;
    typing.lastChild.textContent = isWorking || isInterim ? `${home.agentName} is ${live?.cell ? "running code" : "typing"}` : `Waiting for ${home.agentName}`;
    const line = (step) => h("li", { "data-tone": step.state === "running" ? "busy" : step.ok ? "good" : "bad" }, wordsOf(step), step.ok === false && " (failed)", step.durMs >= 1000 && ` · ${duration(step.durMs)}`);
    fill(steps, live?.steps.filter(isOfInterest).slice(-SHOWN_STEPS).map(line));
    if (writing.hidden) fill(draft, (drawn = ""));
    else drawDraft();
  }

  let [drawn, isDrawing] = ["", false];
  async function drawDraft() {
    if (!drawn || !live.text.startsWith(drawn)) fill(draft, h("p.typed", (drawn = live.text))); // the first words wait for nothing
    if (isDrawing) return;
    isDrawing = true;
    try {
      for (let words; live && words !== live.text; await pause(words.length / CHARS_PER_MS)) {
        const [prose] = await render([(words = live.text)], home.space).catch(() => []);
        if (prose && !writing.hidden && live?.text.startsWith(words)) fill(draft, prose);
      }
    } finally {
      isDrawing = false;
    }
  }

  const begin = (run) => (live?.run === run ? live : (live = { run, reply: 0, text: "", steps: [], cell: false }));

  function onEvent(kind, data) {
    if (data.run?.chat?.object !== id) return;
    const now = begin(data.run.id);
    if (kind === "text") {
      if (data.reply > now.reply) Object.assign(now, { reply: data.reply, text: "" });
      const known = [...now.text].length; // the daemon counts characters, not UTF-16 units
      if (data.reply === now.reply && data.offset <= known) now.text += [...data.text].slice(known - data.offset).join("");
    } else if (kind === "steps") now.steps = [...new Map([...now.steps, ...data.steps].map((step) => [step.id, step])).values()].slice(-SHOWN_STEPS);
    else if (kind === "cell") Object.assign(now, { cell: true, text: "" });
    else if (kind === "cell_end") now.cell = false;
    else if (kind === "ended") {
      live = null;
      runs = runs.filter(({ runId }) => runId !== data.run.id);
      refresh();
    }
    draw();
  }

  async function load() {
    const filter = { program: RESPONDER, enabled: { $ne: false } };
    const reading = call("GET", path`/chats/${id}`, undefined, signal).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
    const [chat, responders] = await Promise.all([reading, records(home.space, home.datasets.triggers).query({ filter, limit: 1 })]);
    if (!chat) return { chat, runs: [] };
    const ids = [...new Set([chat.running, ...Object.values(chat.conversations)])].filter(Boolean).slice(0, SHOWN_RUNS);
    const details = await Promise.all(ids.map((run) => call("GET", path`/runs/${run}?limit=1`, undefined, signal).catch(() => null)));
    return { chat, isPaused: !responders.length, runs: details.filter(Boolean).map(({ run, now }) => ({ ...run, now })) };
  }

  /** Events are not kept, so this is how a tab that was away catches up. */
  function catchUp(state) {
    ({ runs, isPaused } = state);
    const working = runs.find(({ status }) => status === "running");
    if (!working) live = null;
    else if (working.now?.steps) {
      const [now, { reply, text, steps }] = [begin(working.runId), working.now];
      if (reply > now.reply || (reply === now.reply && text.length > now.text.length)) Object.assign(now, { reply, text });
      if (!now.steps.length) Object.assign(now, { steps, cell: now.cell || steps.some(({ state }) => state === "running") });
    }
    const line = ({ runId, title, waitingFor }) => h("p.aside", h("a.chip", { href: path`#/runs/${runId}` }, title), " is waiting ", awaited(waitingFor));
    fill(parked, runs.filter(({ status }) => status === "waiting").map(line));
    onChat(state.chat);
    draw();
  }

  return {
    elements: [steps, writing, parked, typing, paused],
    stop,
    onEvent,
    onMessages: (all) => draw((messages = all)),
    refresh: () => refresh(),
    begin: async () => (refresh = await watch(1500, load, catchUp, signal)),
  };
}
