// How one message looks.

import { call, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { fileCard, isFile } from "../lib/files.js";
import { briefly, exactly } from "../lib/format.js";
import { signInCard } from "../lib/oauth.js";
import { addressOf } from "../lib/places.js";
import { questionCard } from "../lib/questions.js";
import { keyCard } from "../lib/secrets.js";
import { undoNotice } from "../lib/undo.js";

const linkQuery = (link) => new URLSearchParams(link.split("?")[1]);
const secretRef = (link) => linkQuery(link).get("key") ?? "";
export const attached = (message, wanted) => Object.values(message.attachments ?? {}).find(({ type }) => type === wanted);
export const runOf = (message) => /run_[\w-]+/.exec(message.agent?.debugLink)?.[0];

/** `body` is the text as it is to be shown. */
export function bubble(message, body, { home, post }) {
  const { agent, control, createdAt } = message;
  if (control && !message.text) return h("p.aside", control.hard ? "You stopped the run" : "You asked it to stop");
  const [request, question, undo, signIn] = ["credential_request", "question", "undo", "oauth_request"].map((type) => attached(message, type));
  const goOn = (link) => post({ attachments: { credset: { type: "credential_set", link } } });
  const card = (content) => h("article.message", { "data-from": "agent" }, content);
  // A run that still waits for the sign-in goes on by itself.
  if (signIn) return card(h("div.bubble", signInCard(secretRef(signIn.link).replace("connector.oauth.", ""), (awaited) => awaited || goOn(signIn.link))));
  if (undo) return card(undoNotice(/run_[\w-]+$/.exec(undo.link)?.[0], body));
  if (question) return card(questionBubble(question.link, body));
  const asking = request && keyCard(home, secretRef(request.link), { isForModel: linkQuery(request.link).get("setup") === "model", onSaved: () => goOn(request.link) });
  const chips = Object.values(message.attachments ?? {}).filter((attachment) => attachment !== request);
  return h(
    "article.message",
    { "data-from": agent ? "agent" : "user", "data-interim": agent?.done === false, "data-outcome": agent?.outcome },
    h("div.bubble", asking ? [asking, h("details.muted", h("summary", "Details, and the terminal command"), body)] : body, chips.map((each) => chip(each, home))),
    h("footer", h("span", agent?.name ?? "You"), h("time", { title: exactly(createdAt) }, briefly(createdAt)), runOf(message) && h("a", { href: `#/runs/${runOf(message)}` }, "View run")),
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

function chip({ type, link }, home) {
  if (isFile(link)) return fileCard(link);
  if (type === "credential_set") return h("span.chip", `${secretRef(link)} is set`);
  if (/^https?:\/\//.test(link)) return h("a.chip", { href: link, target: "_blank", rel: "noopener noreferrer" }, link);
  const href = addressOf(link, home.space);
  const element = h(href ? "a.chip" : "span.chip", { title: link, href }, link);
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
