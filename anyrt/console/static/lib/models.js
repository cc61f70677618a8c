// Choosing a model. The daemon tests it before it stores anything.

import { call, path, sentence } from "./api.js";
import { button, dialog, field, fill, h, select, toast } from "./dom.js";
import { records } from "./store.js";

export const TIER = "llm.tier.";
export const CONVERSATION = "codegen";
const LISTED = 8;

/** Whether the model for conversations still lacks its key. */
export async function needsSetup(home) {
  const [[row], secrets] = await Promise.all([records(home.space, home.datasets.config).query({ filter: { id: TIER + CONVERSATION } }), call("GET", "/secrets")]);
  const ref = row?.value?.api_key_ref;
  return Boolean(ref) && !secrets.some((secret) => secret.ref === ref && secret.status === "set");
}

/** `current` is the tier's row. Resolves with whether a model was saved. */
export async function setUpModel(tier = CONVERSATION, current = {}) {
  const providers = await call("GET", "/providers");
  const labels = Object.fromEntries(providers.map(({ name, label }) => [name, label[0].toUpperCase() + label.slice(1)]));
  const provider = select({ name: "provider", onchange: () => choose({}) }, labels, providerOf(current, providers));
  const address = h("input", { name: "baseUrl", type: "url", required: true, spellcheck: "false" });
  const key = h("input", { name: "key", type: "password", autocomplete: "off" });
  const keyField = field("Key", key, "It is sent only to this address. Leave it blank to keep the one that is stored for it.");
  const model = h("input", { name: "model", list: "models", spellcheck: "false" });
  const names = h("datalist", { id: "models" });
  const status = h("p.muted", { role: "status" });
  let isSaved = false;

  function choose(row) {
    const chosen = providers.find(({ name }) => name === provider.value);
    address.value = row.base_url ?? chosen.baseUrl ?? "";
    model.value = row.model ?? chosen.model ?? "";
    key.value = status.textContent = "";
    keyField.hidden = chosen.local;
    fill(names);
  }

  const server = () => ({ provider: provider.value, baseUrl: address.value, key: key.value });

  async function list() {
    const { baseUrl, models } = await call("POST", "/providers/models", server());
    address.value = baseUrl;
    model.value ||= models[0] ?? "";
    fill(names, models.map((value) => h("option", { value })));
    const more = models.length > LISTED ? `, and ${models.length - LISTED} more` : "";
    status.textContent = models.length ? `It has ${models.slice(0, LISTED).join(", ")}${more}.` : "It lists no model.";
    return models;
  }

  async function submit() {
    if (!model.value.trim() && (await list()).length !== 1) throw new Error("Choose a model, and test again.");
    status.textContent = "Asking the model. One that has to be loaded first may take a minute.";
    const tested = call("PUT", path`/tiers/${tier}`, { ...server(), model: model.value });
    const { summary, notes } = await tested.finally(() => (status.textContent = ""));
    isSaved = true;
    toast([`${summary}.`, ...notes.map((note) => sentence(note).replace(/`$/, "`."))].join(" "), notes.length ? "warn" : "good");
  }

  choose(current);
  const body = [field("Provider", provider), field("Address", address), keyField, h("div.beside", field("Model", model), button("List models", list)), names, status];
  await dialog({ title: tier === CONVERSATION ? "Choose a model" : `The ${tier} tier`, body, action: "Test and save", submit });
  return isSaved;
}

function providerOf({ provider, base_url: address, api_key_ref: ref }, providers) {
  const known = providers.find(({ baseUrl }) => baseUrl === address);
  if (known || !address) return known?.name;
  return { anthropic: "anthropic", "openai-responses": "openai" }[provider] ?? (ref ? "openai-compat" : "local");
}
