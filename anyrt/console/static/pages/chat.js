// The conversation with the agent.

import { call, every, path, stream, watch } from "../lib/api.js";
import { badge, button, empty, field, fill, form, h, header, toast } from "../lib/dom.js";
import { fileCard, filePicker, isFile } from "../lib/files.js";
import { amount, awaited, briefly, exactly } from "../lib/format.js";
import { render } from "../lib/markdown.js";
import { signInCard } from "../lib/oauth.js";
import { questionCard } from "../lib/questions.js";
import { records, RESPONDER } from "../lib/store.js";
import { undoNotice } from "../lib/undo.js";

const PAGE = 50;
const NEWEST = { sort: ["-_ver.id"], limit: PAGE };
const OPENERS = ["What can you do?", "Remind me in ten minutes to stretch", "Remember that I like short answers"];

const linkQuery = (link) => new URLSearchParams(link.split("?")[1]);
const secretRef = (link) => linkQuery(link).get("key") ?? "";
const attached = (message, wanted) => Object.values(message.attachments ?? {}).find(({ type }) => type === wanted);

export default async function show(root, { home, signal }) {
  const post = (message) => call("POST", path`/v1/spaces/${home.space}/objects/${home.chat}/chat/messages`, message);
  const address = { objectId: home.chat, dataset: "chat_messages" };
  const shown = new Map(); // id -> {message, element}
  let stopAsked = false;
  let isPaused = false;
  let allParked = false; // there are conversations that have not ended, and none is at work

  const log = h("div.log", { role: "log", "aria-label": "Messages" });
  const earlier = button("Show earlier messages", showEarlier, { kind: "more" });
  const typing = h("div.typing", { role: "status", hidden: true }, h("i"), h("i"), h("i"), h("span"));
  const parked = h("div.parked");
  const bars = h("div.bars");
  const paused = h("p.aside", { hidden: true }, "The chat responder is paused, so nobody will answer. Resume it in ", h("a", { href: "#/triggers" }, "Triggers"), ".");
  const stop = button("Stop", () => post({ control: { kind: "break", hard: stopAsked } }));
  const welcome = empty(
    `Say hello to ${home.agentName}`,
    "It answers here, runs code, remembers what you tell it, and can schedule work for later.",
  );
  welcome.append(h("div.actions", OPENERS.map((text) => button(text, () => post({ text })))));

  const inOrder = () => [...shown.values()].sort((a, b) => (a.message._ver.id < b.message._ver.id ? -1 : 1));

  async function loadResponder() {
    const filter = { program: RESPONDER, enabled: { $ne: false } };
    const [responder] = await records(home.space, home.datasets.triggers).query({ filter, limit: 1 });
    const { live = [] } = responder ? await call("GET", path`/runs?triggerId=${responder.id}&limit=5`, undefined, signal) : {};
    return { enabled: Boolean(responder), live: live.map(({ runId, title, status, waitingFor }) => ({ runId, title, status, waitingFor })) };
  }

  function drawResponder({ enabled, live }) {
    const waiting = live.filter(({ status }) => status === "waiting");
    const line = ({ runId, title, waitingFor }) => h("p.aside", h("a.chip", { href: path`#/runs/${runId}` }, title), " is waiting ", awaited(waitingFor));
    fill(parked, waiting.map(line));
    isPaused = !enabled;
    allParked = waiting.length > 0 && waiting.length === live.length;
    draw();
  }

  async function showEarlier() {
    const filter = { "_ver.id": { $lt: inOrder()[0].message._ver.id } };
    const page = await records(home.space, address).query({ ...NEWEST, filter });
    earlier.hidden = page.length < PAGE;
    await add(page);
  }

  async function add(messages) {
    const fresh = messages.filter(({ id, text }) => !shown.has(id) || shown.get(id).message.text !== text);
    const bodies = await render(fresh.map(({ text }) => text ?? ""));
    fresh.forEach((message, index) => {
      shown.get(message.id)?.element.remove();
      shown.set(message.id, { message, element: bubble(message, bodies[index], post) });
    });
    draw();
  }

  function forget(id) {
    shown.get(id)?.element.remove();
    shown.delete(id);
  }

  function draw() {
    const entries = inOrder();
    // Elements that are in place stay there: moving one would drop what was typed into it.
    entries.forEach(({ element }, index) => log.children[index] === element || log.insertBefore(element, log.children[index]));
    const messages = entries.map(({ message }) => message).filter((message) => !attached(message, "question") && !attached(message, "oauth_request"));
    const last = messages.findLast(({ control }) => !control);
    const thisTurn = messages.slice(messages.findLastIndex(({ control, agent }) => !control && agent?.done !== false) + 1);
    const working = last?.agent?.done === false;
    const answered = !last || (last.agent && (last.agent.name || home.agentName) === home.agentName);
    // A message that is stopped before a run has taken it is never answered.
    const waiting = !answered && !thisTurn.some(({ control }) => control?.hard);
    stopAsked = thisTurn.some(({ control }) => control);
    typing.hidden = stop.hidden = allParked || (!working && !waiting);
    paused.hidden = typing.hidden || !isPaused;
    typing.lastChild.textContent = working ? `${last.agent.name || home.agentName} is typing` : `Waiting for ${home.agentName}`;
    stop.textContent = stopAsked ? "Stop now" : "Stop";
    welcome.hidden = entries.length > 0;
  }

  async function onMessages(event, data) {
    if (event === "snapshot") {
      const latest = data.records ?? [];
      // Older messages stay only if they meet these: else any number may have come in between.
      const joint = latest.length === PAGE && shown.get(latest.at(-1).id)?.message._ver.id;
      for (const [id, { message }] of shown) {
        const older = joint && message._ver.id < joint;
        if (!older && !latest.some((other) => other.id === id)) forget(id);
      }
      if (!joint) earlier.hidden = latest.length < PAGE;
      await add(latest);
      loaded.resolve();
    } else if (event === "changes") {
      for (const { added = [], updated = [], removed = [] } of data) {
        for (const { id, reason } of removed) if (reason === "deleted") forget(id);
        await add([...added, ...updated].map(({ doc }) => doc));
      }
    }
  }

  let barsAreStale = true;
  async function showBars() {
    if (!barsAreStale && !bars.childElementCount) return; // a bar that expires sends no event
    barsAreStale = false;
    const { processes = [] } = await call("GET", "/v1/processes", undefined, signal);
    fill(bars, processes.map(bar));
  }

  const loaded = Promise.withResolvers();
  const subscription = [path`/v1/spaces/${home.space}/query/subscribe`, { ...address, ...NEWEST }];
  const following = stream(() => subscription, onMessages, signal);
  stream(() => ["/v1/events/subscribe?type=process.*"], () => (barsAreStale = true), signal);
  every(250, showBars, signal);
  await Promise.all([Promise.race([loaded.promise, following]), watch(1500, loadResponder, drawResponder, signal)]);
  following.catch((error) => toast(`The chat has stopped updating: ${error.message}`, "bad"));

  const writing = composer(home, post, stop, signal);
  fill(root, header(home.agentName), h("div.scroller", h("div.thread", earlier, welcome, log, parked, typing, paused)), h("div.dock", bars, writing));
  if (matchMedia("(hover: hover)").matches) writing.querySelector("textarea").focus();
}

function composer(home, post, stop, signal) {
  const files = filePicker(home, signal);
  const input = h("textarea", {
    rows: 1,
    "aria-label": "Message",
    placeholder: `Message ${home.agentName}`,
    oninput: () => sessionStorage.setItem("draft", input.value),
    onkeydown(event) {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      element.requestSubmit();
    },
  });
  input.value = sessionStorage.getItem("draft") ?? "";
  async function send() {
    const text = input.value;
    if (!text.trim() && files.isEmpty()) return;
    await files.send((attachments) => post({ text, attachments }));
    input.value = input.value.replace(text, ""); // keeps what was typed meanwhile
    sessionStorage.setItem("draft", input.value);
    document.querySelector(".scroller")?.scrollTo(0, 0);
  }
  const element = form(send, [files.list, files.button, input], stop, h("button.primary", "Send"));
  element.classList.add("composer");
  return element;
}

function bubble(message, body, post) {
  const { agent, control, createdAt } = message;
  if (control && !message.text) return h("p.aside", control.hard ? "You stopped the run" : "You asked it to stop");
  const run = /run_[\w-]+/.exec(agent?.debugLink)?.[0];
  const attachments = Object.values(message.attachments ?? {});
  const request = attached(message, "credential_request");
  const question = attached(message, "question");
  const undo = attached(message, "undo");
  const signIn = attached(message, "oauth_request");
  if (signIn) return h("article.message", { "data-from": "agent" }, signInBubble(signIn.link, post));
  if (undo) return h("article.message", { "data-from": "agent" }, undoNotice(/run_[\w-]+$/.exec(undo.link)?.[0], body));
  if (question) return h("article.message", { "data-from": "agent" }, questionBubble(question.link, body));
  return h(
    "article.message",
    { "data-from": agent ? "agent" : "user", "data-interim": agent?.done === false, "data-outcome": agent?.outcome },
    h(
      "div.bubble",
      request ? [credentialForm(request.link, post), h("details.muted", h("summary", "Details, and the terminal command"), body)] : body,
      attachments.filter((attachment) => attachment !== request).map(chip),
    ),
    h(
      "footer",
      h("span", agent?.name ?? "You"),
      h("time", { title: exactly(createdAt) }, briefly(createdAt)),
      run && h("a", { href: `#/runs/${run}` }, "View run"),
    ),
  );
}

/** The message's own words stand in for a question that the daemon does not have. */
function questionBubble(link, body) {
  const element = h("div.bubble");
  call("GET", path`/questions/${linkQuery(link).get("question")}`).then(
    (question) => fill(element, questionCard(question).element),
    () => fill(element, body),
  );
  return element;
}

/** A run that still waits goes on by itself. Otherwise the agent is told to try again. */
function signInBubble(link, post) {
  const goOn = (awaited) => awaited || post({ attachments: { credset: { type: "credential_set", link } } });
  return h("div.bubble", signInCard(secretRef(link).replace("connector.oauth.", ""), goOn));
}

function chip({ type, link }) {
  if (isFile(link)) return fileCard(link);
  if (type === "credential_set") return h("span.chip", `${secretRef(link)} is set`);
  if (/^https?:\/\//.test(link)) return h("a.chip", { href: link, target: "_blank", rel: "noopener noreferrer" }, link);
  const element = h("span.chip", { title: link }, link);
  const [, space, object] = /^any:\/\/o\/([^/?#]+)\/([^/?#]+)/.exec(link) ?? [];
  // An object that cannot be read keeps its link as its label.
  if (object) {
    call("GET", path`/v1/spaces/${space}/objects/${object}`).then(
      ({ record }) => (element.textContent = record?.any?.name || link),
      () => {},
    );
  }
  return element;
}

/** The hosts come from the daemon, never from the message, which a program could have worded. */
function credentialForm(link, post) {
  const ref = secretRef(link);
  const element = h("div.credential");
  const isSet = () => fill(element, h("p", badge("saved", "good"), " ", h("code", ref)));
  call("GET", "/secrets").then((secrets) => {
    const secret = secrets.find((row) => row.ref === ref);
    if (secret?.status === "set") return isSet();
    if (!secret?.hosts.length) return fill(element, h("p", "I need the key ", h("code", ref), ". Give it and its hosts in ", h("a", { href: "#/settings" }, "Settings"), "."));
    async function save({ value }) {
      await call("PUT", path`/secrets/${ref}`, { value, hosts: secret.hosts });
      isSet();
      await post({ attachments: { credset: { type: "credential_set", link } } });
    }
    const body = [
      h("p", secret.status === "rejected" ? "This key was refused, so I need a new one: " : "I need a key to go on: ", h("code", ref)),
      field(secret.label || ref, h("input", { name: "value", type: "password", required: true, autocomplete: "off" })),
      h("p.muted", "It will be sent only to ", secret.hosts.map((host) => [h("code", host), " "]), "and programs cannot read it."),
      linkQuery(link).get("setup") === "model" && h("p.muted", "Or choose another provider in ", h("a", { href: "#/settings" }, "Settings"), "."),
    ];
    fill(element, form(save, body, h("button.primary", "Save key")));
  });
  return element;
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
