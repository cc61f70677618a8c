// A chat's messages, kept up to date, and the place among them that the person is at.

import { path, stream } from "../lib/api.js";
import { button, h, toast } from "../lib/dom.js";
import { render } from "../lib/markdown.js";
import { records } from "../lib/store.js";
import { bubble } from "./bubbles.js";

const PAGE = 50;
const NEWEST = { sort: ["-_ver.id"], limit: PAGE };
const places = new Map(); // chat id -> {oldest, id, top}: how far back it was shown, and the first message in view

/** `chat` is {home, id, post}. `onChange` is called whenever the messages have changed. */
export async function messageLog(chat, scroller, onChange, signal) {
  const { space } = chat.home;
  const address = { objectId: chat.id, dataset: "chat_messages" };
  const shown = new Map(); // id -> {message, element}
  const element = h("div.log", { role: "log", "aria-label": "Messages" });
  const earlier = button("Show earlier messages", showEarlier, { kind: "more" });
  const inOrder = () => [...shown.values()].sort((a, b) => (a.message._ver.id < b.message._ver.id ? -1 : 1));

  function place() {
    const entries = inOrder();
    const edge = scroller.getBoundingClientRect().top;
    const first = entries.find((entry) => entry.element.getBoundingClientRect().bottom > edge);
    return first && { oldest: entries[0].message._ver.id, id: first.message.id, top: first.element.getBoundingClientRect().top };
  }

  function returnTo({ id, top }) {
    if (shown.has(id)) scroller.scrollTop += shown.get(id).element.getBoundingClientRect().top - top;
  }

  async function loadEarlier() {
    const filter = { "_ver.id": { $lt: inOrder()[0].message._ver.id } };
    const page = await records(space, address).query({ ...NEWEST, filter });
    await add(page);
    earlier.hidden = page.length < PAGE;
  }

  async function showEarlier() {
    const before = place();
    await loadEarlier();
    returnTo(before);
  }

  async function add(messages) {
    const fresh = messages.filter(({ id, text }) => !shown.has(id) || shown.get(id).message.text !== text);
    const prose = await render(fresh.filter(({ agent }) => agent).map(({ text }) => text ?? ""), space);
    for (const message of fresh) {
      shown.get(message.id)?.element.remove();
      const body = message.agent ? prose.shift() : message.text && h("p.typed", message.text);
      shown.set(message.id, { message, element: bubble(message, body, chat) });
    }
    // Elements that are in place stay there: moving one would drop what was typed into it.
    inOrder().forEach((entry, index) => element.children[index] === entry.element || element.insertBefore(entry.element, element.children[index]));
    onChange(inOrder().map(({ message }) => message));
  }

  function forget(id) {
    shown.get(id)?.element.remove();
    shown.delete(id);
  }

  async function onFrame(event, data) {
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

  const loaded = Promise.withResolvers();
  const following = stream(() => [path`/v1/spaces/${space}/query/subscribe`, { ...address, ...NEWEST }], onFrame, signal);
  await Promise.race([loaded.promise, following]);
  following.catch((error) => error.status === 404 || toast(`The chat has stopped updating. ${error.message}`, "bad"));

  const left = places.get(chat.id);
  while (left && !earlier.hidden && inOrder()[0].message._ver.id > left.oldest) await loadEarlier();
  // The scroller counts from its end, so 0 is the newest message.
  signal.addEventListener("abort", () => scroller.isConnected && places.set(chat.id, scroller.scrollTop < -1 && place()));
  return { element, earlier, restore: () => left && returnTo(left) };
}
