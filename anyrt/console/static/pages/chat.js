// One conversation with the agent, beside the list of them all.

import { chatActivity } from "../chat/activity.js";
import { progressBars } from "../chat/bars.js";
import { composer } from "../chat/composer.js";
import { chatList, deleteDialog, renameChat, renameDialog, UNTITLED } from "../chat/list.js";
import { messageLog } from "../chat/messages.js";
import { path, postsOnce, stream } from "../lib/api.js";
import { button, empty, fill, h } from "../lib/dom.js";
import { needsSetup, setUpModel } from "../lib/models.js";

const OPENERS = ["What can you do?", "Remind me in ten minutes to stretch", "Remember that I like short answers"];
const RUN_EVENT = "bao.run.";
const TITLE_CHARS = 60;

export default async function show(root, { home, args: [id = home.chat], signal: visit }) {
  const gone = new AbortController();
  const signal = AbortSignal.any([visit, gone.signal]);
  const postOnce = postsOnce();
  const chat = { home, id, post: (message) => postOnce(path`/v1/spaces/${home.space}/objects/${id}/chat/messages`, message) };
  const title = h("h1.clip");
  const scroller = h("div.scroller", { tabindex: 0, role: "region", "aria-label": "Conversation" });
  const welcome = empty(`Say hello to ${home.agentName}`, "It answers here, runs code, remembers what you tell it, and can schedule work for later.");
  const openers = h("div.actions", OPENERS.map((text) => button(text, () => chat.post({ text }).then(() => onSent(text)))));
  const setUp = h("div.actions", h("span", "First it needs a model to think with."), button("Choose a model", () => setUpModel().then(offer), { kind: "primary" }));
  welcome.append(setUp, openers);
  let described;

  async function offer() {
    openers.hidden = await needsSetup(home);
    setUp.hidden = !openers.hidden;
  }

  function showGone() {
    gone.abort();
    fill(root, empty("This chat is gone", "It was deleted. ", h("a", { href: "#/chat" }, "Open the general chat"), "."));
  }

  function onChat(found) {
    if (!found) return showGone();
    described = found;
    title.textContent = found.general ? home.agentName : found.title;
  }

  function onMessages(messages) {
    welcome.hidden = messages.length > 0;
    activity.onMessages(messages);
  }

  const refresh = () => Promise.all([activity.refresh(), list.refresh()]);

  function onSent(text) {
    scroller.scrollTo(0, 0);
    if (described.title === UNTITLED && text.trim()) renameChat(id, [...text.trim()].slice(0, TITLE_CHARS).join("")).then(refresh);
  }

  function onEvent(_, { type, data }) {
    if (type?.startsWith(RUN_EVENT)) activity.onEvent(type.slice(RUN_EVENT.length), data ?? {});
    else bars.changed();
  }

  const activity = chatActivity(chat, onChat, signal);
  const bars = progressBars(signal);
  stream(() => [`/v1/events/subscribe?type=process.*&type=${RUN_EVENT}*`], onEvent, signal);
  const loading = [messageLog(chat, scroller, onMessages, signal), home.severalChats && chatList(id, signal), activity.begin(), offer()];
  const [log, list] = await Promise.all(loading).catch((error) => (error.status === 404 || gone.signal.aborted ? [] : Promise.reject(error)));
  if (!log || gone.signal.aborted) return showGone();

  const toggle = button("Chats", () => (toggle.ariaExpanded = root.classList.toggle("choosing")), { kind: "toggle" });
  toggle.ariaExpanded = false;
  const actions = !described.general && [button("Rename", () => renameDialog(described).then(refresh), { kind: "quiet", key: "rename" }), button("Delete", () => deleteDialog(described), { kind: "quiet" })];
  const writing = composer(chat, activity.stop, onSent, signal);
  fill(scroller, h("div.thread", log.earlier, welcome, log.element, activity.elements));
  fill(root, h("header.head", title, h("div.actions", actions, list && toggle)), list?.element, scroller, h("div.dock", bars.element, writing.element));
  root.addEventListener("click", ({ target }) => target.closest(".chats [aria-current]") && root.classList.contains("choosing") && toggle.click());
  log.restore();
  if (matchMedia("(hover: hover)").matches) writing.focus();
}
