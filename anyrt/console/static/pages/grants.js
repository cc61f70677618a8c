// What the agent and its programs may do without asking.

import { call, path, watch } from "../lib/api.js";
import { button, dialog, empty, field, fill, h, header, select, table, toast } from "../lib/dom.js";
import { ago } from "../lib/format.js";

const ACTIONS = { read: "Read from it (GET and HEAD)", write: "Read from it and send data to it" };
const HOLDERS = { chat: "The chat agent", all: "Every run" };

export default async function show(root, { signal }) {
  const list = h("section");
  const lead = "The hosts that the agent and its programs may reach without asking you. A change holds at once, on every device.";
  fill(root, header("Grants", lead, button("Add a grant", () => addDialog(reload), { kind: "primary", key: "add" })), list);

  const draw = (grants) =>
    fill(
      list,
      grants.length
        ? table(["Rule", "Held by", "From", ""], grants.map((grant) => row(grant, reload)))
        : empty("No grants yet", "The agent asks before it reaches a host. Answer “always”, and the grant appears here."),
    );
  const load = () => call("GET", "/grants", undefined, signal);
  const reload = async () => draw(await load());
  await watch(3000, load, draw, signal);
}

function row({ id, rule, holder, program, source, key, at, runId }, reload) {
  async function revoke() {
    await call("DELETE", path`/grants/${id}`);
    toast(`Revoked ${rule}.`);
    await reload();
  }
  const origins = {
    person: () => [runId ? h("a", { href: path`#/runs/${runId}` }, "Your answer") : "You", ", ", ago(at)],
    key: () => ["The key ", h("a.mono", { href: "#/settings" }, key)],
    config: () => "anybao.toml",
  };
  return [
    h("span.name.mono", rule),
    program ? h("span.mono", program) : HOLDERS[holder],
    h("span.muted", origins[source]()),
    source === "person" && button("Revoke", revoke, { kind: "quiet", key: id, name: `Revoke ${rule}` }),
  ];
}

function addDialog(reload) {
  return dialog({
    title: "Add a grant",
    body: [
      field("Host", h("input", { name: "host", required: true, placeholder: "*.wikipedia.org", spellcheck: "false" }), "Put http:// in front if it has no TLS."),
      field("Allow", select({ name: "allow" }, ACTIONS, "read"), "Even a read can carry data to the host, in its address."),
      field("Program", h("input", { name: "program", placeholder: "digest@v1", spellcheck: "false" }), "Leave it blank to grant this to the chat agent."),
    ],
    action: "Grant",
    async submit({ host, allow, program }) {
      await call("POST", "/grants", { rule: `${allow} ${host.trim()}`, program: program.trim() || null });
      await reload();
    },
  });
}
