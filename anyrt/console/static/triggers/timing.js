// When a trigger fires, as controls of a form and in words.

import { field, h, select } from "../lib/dom.js";
import { exactly, fromLocalInput, period, text, timezone, toLocalInput } from "../lib/format.js";
import { parseTyped } from "../lib/json.js";

const HOSTS_OWN = ["chat_messages", "agent_runs"];
const SENDERS = { github: "GitHub", stripe: "Stripe", slack: "Slack", standard: "Standard Webhooks", bearer: "A bearer token" };
const UNITS = { 1: "seconds", 60: "minutes", 3600: "hours", 86400: "days" };

/** Each way to say when: its controls for a spec, and the trigger's kind and spec from their values. */
export const WHEN = {
  cron: {
    label: "On a schedule",
    controls: ({ cron, tz = cron ? "UTC" : timezone }) => [
      field("Cron expression", h("input.mono", { name: "cron", required: true, value: cron ?? "0 9 * * 1-5" }), "Minute, hour, day, month, weekday."),
      field("Time zone", h("input", { name: "tz", required: true, value: tz })),
    ],
    define: ({ cron, tz }) => ({ kind: "cron", spec: { cron, tz } }),
  },
  every: {
    label: "At an interval",
    controls({ every_s: seconds = 900 }) {
      const unit = Object.keys(UNITS).findLast((size) => seconds % size === 0) ?? "1";
      return [
        field("Every", h("input", { name: "count", type: "number", step: "any", required: true, value: seconds / unit })),
        field("Unit", select({ name: "unit" }, UNITS, unit)),
      ];
    },
    define: ({ count, unit }) => ({ kind: "cron", spec: { every_s: count * unit, cron: undefined, tz: undefined } }),
  },
  once: {
    label: "Once",
    controls: ({ at }) => field("At", h("input", { name: "at", type: "datetime-local", required: true, value: toLocalInput(at) }), timezone),
    define: ({ at }) => ({ kind: "once", spec: { at: fromLocalInput(at) } }),
  },
  event: {
    label: "When a record is added",
    controls({ dataset = "chat_messages", objectId, filter }) {
      const object = h("input.mono", { name: "objectId", value: objectId });
      // An object has its own datasets, so its id does not go with another.
      const oninput = ({ target }) => (object.value = target.value === dataset ? (objectId ?? "") : HOSTS_OWN.includes(target.value) || HOSTS_OWN.includes(dataset) ? "" : object.value);
      return [
        field("Dataset", h("input.mono", { name: "dataset", required: true, value: dataset, oninput })),
        field("Object id", object, "Not needed for chat_messages or agent_runs."),
        field("Filter", h("input.mono", { name: "filter", value: JSON.stringify(filter), placeholder: '{"text": {"$regex": "urgent"}}' })),
      ];
    },
    define: ({ dataset, objectId, filter }) => ({ kind: "event", spec: { dataset, objectId, filter: parseTyped("The filter", filter) } }),
  },
  webhook: {
    label: "When a webhook arrives",
    controls: ({ verify, secret = "local.key.hook" }) => [
      field("Sender", select({ name: "verify" }, SENDERS, verify)),
      field("Secret's name", h("input.mono", { name: "secret", required: true, value: secret }), "Store its value in Settings."),
    ],
    define: ({ verify, secret }) => ({ kind: "webhook", spec: { verify, secret } }),
  },
};

export function schedule({ kind, spec, nextRunAt, spentAt }) {
  if (kind === "once") {
    // Text is in the spec's own zone, so the daemon's reading of it is shown if there is one.
    const at = nextRunAt ?? spentAt ?? spec.at;
    return typeof at === "string" ? [at, h("small.muted", text(spec.tz ?? ""))] : exactly(at);
  }
  if (kind === "event") return ["on each new", h("small.muted.mono", text(spec.dataset))];
  if (kind === "webhook") return ["on each webhook", h("small.muted.mono", text(spec.verify))];
  if (spec.every_s) return `every ${period(spec.every_s)}`;
  if (!spec.cron) return "–";
  return [h("code", text(spec.cron)), h("small.muted", text(spec.tz ?? "UTC"))];
}
