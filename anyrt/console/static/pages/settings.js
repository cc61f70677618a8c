// Model tiers, secrets, and the console's own looks.

import { call, path } from "../lib/api.js";
import { badge, button, confirmDelete, dialog, empty, field, fill, h, header, select, table, toast } from "../lib/dom.js";
import { text } from "../lib/format.js";
import { connectionsSection } from "../lib/oauth.js";
import { records } from "../lib/store.js";

const TIER = "llm.tier.";
const KEY_NAME = /^(llm|google|local|connector)\.key\.[\w.:-]+$/;
const TOKEN = /^connector\.oauth\.(?!.*\.client_(id|secret)$)/; // shown as a connection
const PURPOSES = { codegen: "Conversation and code", classify: "Summaries and memory", vision: "Reading images" };
const PROVIDERS = { anthropic: "Anthropic", "openai-compat": "OpenAI-compatible", "openai-responses": "OpenAI Responses" };
const THEMES = { system: "Follow the system", light: "Light", dark: "Dark" };

export default async function show(root, { home }) {
  const config = records(home.space, home.datasets.config);

  async function load() {
    const tiers = config.query({ filter: { id: { $gt: TIER, $lt: "llm.tier/" } }, sort: ["id"] });
    const [rows, all, connections] = await Promise.all([tiers, call("GET", "/secrets"), call("GET", "/oauth")]);
    const secrets = all.filter(({ ref }) => !TOKEN.test(ref));
    fill(
      root,
      header("Settings", "Changes apply at once, on every device."),
      h("section", h("h2", "Models"), table(["Tier", "Model", "Endpoint", "Key", ""], rows.map((row) => tierRow(row, secrets)))),
      h(
        "section",
        h("div.head", h("h2", "Secrets"), button("Add a secret", () => editSecret({ ref: "", hosts: [] }, load), { key: "add" })),
        secrets.length
          ? table(["Name", "Status", "Sent only to", ""], secrets.map((secret) => secretRow(secret, load)))
          : empty("No secrets yet", "Add your model's key here. Programs can use a secret, but nobody can read it back."),
      ),
      connectionsSection(connections, load),
      h("section", h("h2", "Appearance"), h("div.filters", themePicker())),
      h("p.muted", `anyrt ${home.version} · Times are in ${home.timezone} · `, h("a", { href: "/openapi.json" }, "API description"), " · ", h("a", { href: "/metrics" }, "Metrics")),
    );
  }

  function tierRow({ id, value }, secrets) {
    const name = id.slice(TIER.length);
    const ref = value?.api_key_ref;
    const secret = secrets.find((row) => row.ref === ref) ?? { ref, hosts: [] };
    let key = h("span.muted", "none");
    if (ref) key = secret.status === "set" ? badge("set", "good") : button("Set the key", () => editSecret(secret, load), { kind: "quiet", key: `key ${id}` });
    return [
      [h("span.name", name), h("small.muted", PURPOSES[name])],
      text(value?.model),
      h("span.muted", text(value?.base_url)),
      key,
      button("Edit", () => editTier(id, value ?? {}, secrets), { kind: "quiet", key: id, name: `Edit ${name}` }),
    ];
  }

  function editTier(id, tier, secrets) {
    const input = (name, attributes) => h("input", { name, value: tier[name], spellcheck: "false", ...attributes });
    return dialog({
      title: `The ${id.slice(TIER.length)} tier`,
      body: [
        h("div.pair", field("Provider", select({ name: "provider" }, PROVIDERS, tier.provider)), field("Model", input("model", { required: true }))),
        field("Endpoint", input("base_url", { type: "url", required: true }), "One on this machine or network must also be in http.allow in anybao.toml."),
        field("Name of its key", input("api_key_ref", { placeholder: "llm.key.openai" }), "Leave it blank to send no key."),
        h("p.muted", "A tier that anybao.toml sets goes back to that at the next start."),
      ],
      action: "Save",
      async submit({ provider, model, base_url, api_key_ref }) {
        const ref = api_key_ref.trim() || null;
        if (ref && !KEY_NAME.test(ref) && !secrets.some((secret) => secret.ref === ref)) {
          throw new Error("Give the key's name here, such as llm.key.openai. The key itself goes under Secrets.");
        }
        const value = { ...tier, provider, model: model.trim(), base_url, api_key_ref: ref };
        await config.set(id, { value });
        await load();
      },
    });
  }

  await load();
}

function secretRow(secret, reload) {
  const { ref, label, status, hosts, place } = secret;
  const verb = status === "missing" ? "Set" : "Replace";
  const remove = () =>
    confirmDelete("Delete this secret?", `Programs that need ${ref} will ask for it again.`, () => call("DELETE", path`/secrets/${ref}`).then(reload));
  return [
    [h("span.name.mono", ref), h("small.muted", text(label))],
    badge(status, { set: "good", rejected: "bad" }[status] ?? "warn"),
    [hosts.join(", ") || h("span.muted", "nowhere yet"), place !== "header" && h("small.muted", `in ${place}`)],
    [
      button(verb, () => editSecret(secret, reload), { kind: "quiet", key: ref, name: `${verb} ${ref}` }),
      status !== "missing" && button("Delete", remove, { kind: "quiet", key: `delete ${ref}`, name: `Delete ${ref}` }),
    ],
  ];
}

function editSecret({ ref, hosts, place = "header" }, reload) {
  return dialog({
    title: ref ? "Set a secret" : "Add a secret",
    body: [
      field("Name", h("input", { name: "name", value: ref, required: true, readonly: ref !== "", placeholder: "connector.key.github" })),
      field("Value", h("input", { name: "value", type: "password", required: true, autocomplete: "off", autofocus: ref !== "" })),
      field("Hosts", h("input", { name: "to", value: hosts.join(", "), placeholder: "api.github.com" }), "It is sent to these and nowhere else. Well-known providers need none."),
      field("Place in a request", h("input", { name: "place", value: place, spellcheck: "false" }), "header, query:NAME, form:NAME, path:/bot{key} or basic:USER"),
    ],
    action: "Save",
    async submit({ name, value, to, place }) {
      await call("PUT", path`/secrets/${name.trim()}`, { value, hosts: to.split(/[\s,]+/).filter(Boolean), place: place.trim() || "header" });
      toast("Saved. It cannot be read back.");
      await reload();
    },
  });
}

function themePicker() {
  function onchange({ target }) {
    localStorage.setItem("theme", target.value);
    document.documentElement.dataset.theme = target.value;
  }
  return select({ "aria-label": "Theme", onchange }, THEMES, document.documentElement.dataset.theme);
}
