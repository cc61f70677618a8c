// Undoing a run: a preview first. All that it shows comes from the daemon, as text.

import { call, path } from "./api.js";
import { badge, button, checkbox, dialog, h, toast } from "./dom.js";

const ACTIONS = { deleted: ["restore", "good"], overwrote: ["revert", "good"], "added to": ["revert", "good"], created: ["remove", "warn"] };

function line({ did, count, what, names, stays }) {
  const named = names.length > 0 && [...names, ...(names.length < count ? ["…"] : [])].join(", ");
  const mark = stays ? badge("stays", "bad") : badge(...ACTIONS[did]);
  return h("li", mark, h("div", what, stays && `: ${stays}`, named && h("div.muted", named)));
}

/** It appears once the run is known to have written something. */
export function undoButton(runId) {
  const element = button("Undo…", () => undoDialog(runId).then(look), { key: "undo" });
  async function look() {
    const found = await call("GET", path`/undo?runId=${runId}`).catch(() => []); // refused with `addr`
    element.hidden = !found.length;
  }
  element.hidden = true;
  return { element, look };
}

/** The host's notice in the chat, in a look that no program's message can have. */
export const undoNotice = (runId, body) =>
  h(
    "div.bubble.undo-notice",
    badge("from anyrt", "warn"),
    body,
    h("div.actions", button("Undo…", () => undoDialog(runId)), h("a", { href: path`#/runs/${runId}` }, "View run")),
  );

async function undoDialog(runId) {
  const target = path`/runs/${runId}/undo`;
  const { changes, moreChanges, unended, triggered, wasUndone } = await call("GET", target);
  if (!changes.length && !unended.length) return toast(wasUndone ? "This run was undone already." : "This run left nothing to undo.");
  const canForce = changes.some(({ stays }) => stays?.endsWith("since"));
  const body = [
    unended.length > 0 && h("p", `${unended.length === 1 ? "One run has" : `${unended.length} runs have`} not ended, and will be stopped.`),
    h("ul.undo", changes.map(line), moreChanges > 0 && h("li.muted", `and ${moreChanges} more`)),
    canForce && checkbox("force", "Also put back what has changed since, and lose those changes"),
    triggered.length > 0 && [
      h("p", "Triggers that it wrote have started these runs, which you can undo too:"),
      h("ul.undo", triggered.map((run) => h("li", h("a.mono", { href: path`#/runs/${run.runId}`, target: "_blank" }, run.runId), run.program))),
    ],
    h("p.muted", "Chat messages stay, and nothing that the run sent to other servers is taken back."),
  ];
  async function submit({ force }) {
    const left = (await call("POST", target, { force: Boolean(force) })).changes.filter(({ stays }) => stays);
    toast(left.length ? `Undone, but for ${left.map(({ what }) => what).join(", ")}.` : "Undone.", left.length ? "bad" : "good");
  }
  return dialog({ title: "Undo this run", body, action: "Undo", submit });
}
