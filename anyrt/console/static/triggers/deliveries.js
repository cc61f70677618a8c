// A webhook's address, and what has lately come to it.

import { call, path, watch } from "../lib/api.js";
import { badge, button, dialog, empty, fill, h, table, toast } from "../lib/dom.js";
import { exactly, text } from "../lib/format.js";
import { withQuery } from "../lib/places.js";

const TONES = { done: "good", failed: "bad", running: "busy", retrying: "warn" };

export async function showDeliveries({ id, name, spec }) {
  const target = path`/triggers/${id}/deliveries`;
  const closed = new AbortController();
  const body = h("div");

  function draw({ address, hasSecret, accepted, refused }) {
    async function resend(delivery) {
      await call("POST", target + path`/${delivery}/resend`);
      toast("It is queued again");
      await refresh();
    }
    const again = (delivery) => button("Send again", () => resend(delivery).catch(({ message }) => toast(message, "bad")), { kind: "quiet", key: delivery, name: `Send again: ${delivery}` });
    const rows = [
      ...accepted.map(({ id, at, topic, status, runId }) => [at, [topic, h("small.muted.mono", id)], [badge(status, TONES[status]), runId && h("small", h("a", { href: path`#/runs/${runId}` }, "View run"))], again(id)]),
      ...refused.map(({ at, reason }) => [at, reason, badge("refused", "bad"), ""]),
    ].sort(([one], [other]) => other - one);
    fill(
      body,
      address ? h("p", h("code", `POST ${address}`)) : h("p.problem", "Nothing listens. Set listen under [hooks] in anybao.toml, and restart the daemon."),
      h("p", h("a", { href: withQuery("runs", { triggerId: id }) }, "All its runs")),
      !hasSecret && h("p.problem", `Its secret, ${text(spec.secret)}, is not set. Store it in Settings.`),
      rows.length ? table(["When", "What", "Status", ""], rows.map(([at, ...rest]) => [h("span.when", exactly(at)), ...rest])) : empty("Nothing has come yet", ""),
    );
  }

  const refresh = await watch(1500, () => call("GET", target), draw, closed.signal);
  await dialog({ title: `Deliveries to ${text(name)}`, body, action: "Done", cancel: false, submit() {} });
  closed.abort();
}
