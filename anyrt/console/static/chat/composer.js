// The box in which a message is written.

import { call } from "../lib/api.js";
import { form, h } from "../lib/dom.js";
import { filePicker } from "../lib/files.js";

const WAKE_MS = 60_000;
let wokenAt = -Infinity;

/** The model that searches memory loads while the person types. */
function wakeEmbedder() {
  if (performance.now() - wokenAt < WAKE_MS) return;
  wokenAt = performance.now();
  call("GET", "/embedder").then(({ state }) => state === "asleep" && call("POST", "/embedder/start")).catch(() => {});
}

export function composer(chat, stop, onSent, signal) {
  const files = filePicker(chat.home.space, chat.id, signal);
  const storageKey = `draft ${chat.id}`;
  const keep = () => sessionStorage.setItem(storageKey, input.value);
  const input = h("textarea", {
    rows: 1,
    "aria-label": "Message",
    placeholder: `Message ${chat.home.agentName}`,
    oninput: () => (keep(), wakeEmbedder()),
    onkeydown(event) {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      element.requestSubmit();
    },
  });
  input.value = sessionStorage.getItem(storageKey) ?? "";
  async function send() {
    const text = input.value;
    if (!text.trim() && files.isEmpty()) return;
    await files.send((attachments) => chat.post({ text, attachments }));
    input.value = input.value.replace(text, ""); // keeps what was typed meanwhile
    keep();
    onSent(text);
  }
  const element = form(send, [files.list, files.button, input], stop, h("button.primary", "Send"));
  element.classList.add("composer");
  return { element, focus: () => input.focus({ preventScroll: true }) };
}
