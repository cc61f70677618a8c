// The events of a trigger whose run did not end ok, to run again or to dismiss.

import { call, path } from "../lib/api.js";
import { badge, button, dialog, empty, fill, h, table } from "../lib/dom.js";
import { exactly, text } from "../lib/format.js";

export async function showFailed({ id, name, enabled }) {
  const target = path`/triggers/${id}`;
  const list = h("div");
  function draw(events) {
    const act = (label, route, recordId) =>
      button(label, () => call("POST", `${target}/${route}`, { recordIds: [recordId] }).then(draw), { kind: "quiet", name: `${label}: ${recordId}` });
    const row = ({ recordId, runId, error, at, queued }) => [
      [h("a.mono.clip", { href: path`#/runs/${runId}` }, recordId), h("small.problem.clip", { title: error }, error)],
      h("span.when", exactly(at)),
      [queued ? badge("queued") : act("Retry", "retry", recordId), act("Dismiss", "dismiss", recordId)],
    ];
    fill(list, events.length ? table(["Record", "Failed", ""], events.map(row)) : empty("None is left", ""));
  }
  draw(await call("GET", `${target}/failed`));
  return dialog({
    title: `Failed events of ${text(name)}`,
    body: [!enabled && h("p.muted", "Resume the trigger to run them again."), list],
    action: "Retry all",
    submit: () => call("POST", `${target}/retry`),
  });
}
