// The list of chats, and the means to make, find, rename and delete one.

import { call, path, postsOnce, watch } from "../lib/api.js";
import { button, confirmDelete, debounced, dialog, field, fill, h, searchBox } from "../lib/dom.js";

export const UNTITLED = "New chat";
const SHOWN = 100;
let words = ""; // outlives the page, so that one match after another can be opened

export async function chatList(current, signal) {
  const items = h("ul");
  const search = searchBox("Search chats", debounced(() => ((words = search.value), refresh())), { value: words, maxlength: 200 });
  const post = postsOnce();
  const create = async () => (location.hash = path`#/chat/${(await post("/chats", {})).id}`);

  function draw(chats) {
    const item = ({ id, title, excerpt }) =>
      h("li", h("a", { href: path`#/chat/${id}`, "aria-current": id === current && "page", "data-key": id }, h("span.clip", title), excerpt && h("small.muted.clip", excerpt)));
    const note = chats.length ? chats.length > SHOWN && `Search to find the other ${chats.length - SHOWN}.` : "No chat has these words.";
    fill(items, chats.slice(0, SHOWN).map(item), note && h("li.aside", note));
  }

  const load = () => call("GET", `/chats?${new URLSearchParams({ q: words.toWellFormed() })}`, undefined, signal);
  const refresh = await watch(5000, load, draw, signal);
  return { element: h("nav.chats", { "aria-label": "Chats" }, button("New chat", create, { kind: "primary" }), search, items), refresh };
}

export const renameChat = (id, title) => call("PATCH", path`/chats/${id}`, { title });

export const renameDialog = ({ id, title }) =>
  dialog({
    title: "Rename this chat",
    body: field("Title", h("input", { name: "title", required: true, maxlength: 200, value: title })),
    action: "Save",
    submit: (values) => renameChat(id, values.title),
  });

export const deleteDialog = ({ id, title }) =>
  confirmDelete("Delete this chat?", `The messages and files of “${title}” go for good. What the agent has learned from it stays in Memory.`, async () => {
    await call("DELETE", path`/chats/${id}`);
    location.replace("#/chat");
  });
