// Model tiers, secrets, connections, and the console's own looks.

import { call, path, sentence } from "../lib/api.js";
import { badge, button, confirmDelete, empty, fill, h, header, select, table } from "../lib/dom.js";
import { text } from "../lib/format.js";
import { setUpModel, TIER } from "../lib/models.js";
import { connectionsSection } from "../lib/oauth.js";
import { editSecret } from "../lib/secrets.js";
import { records } from "../lib/store.js";

const TOKEN = /^connector\.oauth\.(?!.*\.client_(id|secret)$)/; // shown as a connection
const PURPOSES = { codegen: "Conversation and code", classify: "Summaries and memory", vision: "Reading images" };
const KINDS = { mcp: "MCP server", channel: "Messenger", notify: "Notifications" };
const THEMES = { system: "Follow the system", light: "Light", dark: "Dark" };

export default async function show(root, { home }) {
  const config = records(home.space, home.datasets.config);

  async function load() {
    const tiers = config.query({ filter: { id: { $gt: TIER, $lt: "llm.tier/" } }, sort: ["id"] });
    const [rows, all, accounts, others] = await Promise.all([tiers, call("GET", "/secrets"), call("GET", "/oauth"), call("GET", "/connections")]);
    const secrets = all.filter(({ ref }) => !TOKEN.test(ref));
    fill(
      root,
      header("Settings", "Changes apply at once, on every device."),
      h("section", h("h2", "Models"), table(["Tier", "Model", "Endpoint", "Key", ""], rows.map((row) => tierRow(row, secrets)))),
      h(
        "section",
        h("div.head", h("h2", "Secrets"), button("Add a secret", () => editSecret(home).then(load), { key: "add" })),
        secrets.length
          ? table(["Name", "Status", "Sent only to", ""], secrets.map((secret) => secretRow(home, secret, load)))
          : empty("No secrets yet", "Add your model's key here. Programs can use a secret, but nobody can read it back."),
      ),
      connectionsSection(accounts, load),
      othersSection(others),
      h("section", h("h2", "Appearance"), h("div.filters", themePicker())),
      h("p.muted", `anyrt ${home.version} · Times are in ${home.timezone} · `, h("a", { href: "/openapi.json" }, "API description"), " · ", h("a", { href: "/metrics" }, "Metrics")),
    );
  }

  function tierRow({ id, value }, secrets) {
    const name = id.slice(TIER.length);
    const ref = value?.api_key_ref;
    const secret = secrets.find((row) => row.ref === ref) ?? { ref, hosts: [] };
    let key = h("span.muted", "none");
    if (ref) key = secret.status === "set" ? badge("set", "good") : button("Set the key", () => editSecret(home, secret).then(load), { kind: "quiet", key: `key ${id}` });
    return [
      [h("span.name", name), h("small.muted", PURPOSES[name])],
      text(value?.model),
      h("span.muted", text(value?.base_url)),
      key,
      button("Edit", () => setUpModel(name, value ?? {}).then(load), { kind: "quiet", key: id, name: `Edit ${name}` }),
    ];
  }

  await load();
}

function secretRow(home, secret, reload) {
  const { ref, label, status, hosts, place } = secret;
  const verb = status === "missing" ? "Set" : "Replace";
  const remove = () =>
    confirmDelete("Delete this secret?", `Programs that need ${ref} will ask for it again.`, () => call("DELETE", path`/secrets/${ref}`).then(reload));
  return [
    [h("span.name.mono", ref), h("small.muted", text(label))],
    badge(status, { set: hosts.length ? "good" : "plain", rejected: "bad" }[status] ?? "warn"),
    [hosts.join(", ") || h("span.muted", "nowhere"), place !== "header" && h("small.muted", `in ${place}`)],
    [
      button(verb, () => editSecret(home, secret).then(reload), { kind: "quiet", key: ref, name: `${verb} ${ref}` }),
      status !== "missing" && button("Delete", remove, { kind: "quiet", key: `delete ${ref}`, name: `Delete ${ref}` }),
    ],
  ];
}

function othersSection(connections) {
  const row = ({ kind, name, about, problem }) => [[h("span.name.mono", name), h("small.muted", KINDS[kind])], h("span.muted", about), problem ? h("span.problem", sentence(problem)) : badge("set up", "good")];
  const commands = ["anyrt mcp add", "anyrt channel add", "anyrt notify add"].map((command) => [h("code", command), " "]);
  return h("section", h("h2", "Connections"), connections.length > 0 && table(["Name", "About", "Status"], connections.map(row)), h("p.muted", "Add an MCP server, Telegram or a target for notifications in a terminal: ", commands));
}

function themePicker() {
  function onchange({ target }) {
    localStorage.setItem("theme", target.value);
    document.documentElement.dataset.theme = target.value;
  }
  return select({ "aria-label": "Theme", onchange }, THEMES, document.documentElement.dataset.theme);
}
