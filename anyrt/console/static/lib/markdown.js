// The one place where text becomes markup: HTML that POST /markdown has made safe.

import { call } from "./api.js";
import { h } from "./dom.js";
import { addressOf } from "./places.js";

const BATCH_CHARS = 200_000;
const rules = { createHTML: (html) => html };
const policy = globalThis.trustedTypes?.createPolicy("markdown", rules) ?? rules;

const BARE_LINK = /(any:\/\/[\w.:/-]*\w)/;

/** The daemon leaves an `any://` link as a span, or as text, since only the console knows where it leads. */
function withLinks(element, space) {
  const link = (target, content) => (addressOf(target, space) ? [h("a", { href: addressOf(target, space), title: target }, content)] : content);
  for (const span of element.querySelectorAll("span[title^='any:']")) span.replaceWith(...link(span.title, [...span.childNodes]));
  const texts = element.textContent.includes("any://") ? [...element.querySelectorAll(":not(a, a *, pre, pre *)")].flatMap((parent) => [...parent.childNodes]) : [];
  for (const node of texts.filter(({ data }) => BARE_LINK.test(data))) {
    node.replaceWith(...node.data.split(BARE_LINK).flatMap((part, index) => (index % 2 ? link(part, [part]) : part)));
  }
  return element;
}

/** An element for each text, in order. `space` is that of a link which names none. */
export async function render(texts, space) {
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
  return replies.flatMap(({ html }) => html).map((html) => withLinks(Object.assign(h("div.prose"), { innerHTML: policy.createHTML(html) }), space));
}
