// The one place where text becomes markup: HTML that POST /markdown has made safe.

import { call } from "./api.js";
import { h } from "./dom.js";

const BATCH_CHARS = 200_000;
const rules = { createHTML: (html) => html };
const policy = globalThis.trustedTypes?.createPolicy("markdown", rules) ?? rules;

/** An element for each text, in order. */
export async function render(texts) {
  const batches = [];
  let room = -1;
  for (const text of texts.map((whole) => whole.slice(0, BATCH_CHARS).toWellFormed())) {
    if (text.length > room) {
      batches.push([]);
      room = BATCH_CHARS;
    }
    batches.at(-1).push(text);
    room -= text.length;
  }
  const replies = await Promise.all(batches.map((batch) => call("POST", "/markdown", { texts: batch })));
  return replies.flatMap(({ html }) => html).map((html) => Object.assign(h("div.prose"), { innerHTML: policy.createHTML(html) }));
}
