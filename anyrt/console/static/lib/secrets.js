// The form for a secret, and the card with which the agent asks for one.

import { call, path } from "./api.js";
import { badge, button, checkbox, dialog, field, fill, form, h, toast } from "./dom.js";
import { editing } from "./edits.js";
import { setUpModel } from "./models.js";

const find = async (ref) => (await call("GET", "/secrets")).find((secret) => secret.ref === ref);

/** With no `ref`, the form for a new one. Resolves with whether it was saved. */
export async function editSecret(home, { ref = "", hosts = [], place = "header" } = {}) {
  const replace = checkbox("replace", "Replace the one that is stored");
  const nowhere = checkbox("nowhere", "Send it nowhere: it is for checking webhooks");
  replace.hidden = nowhere.hidden = true;
  const changes = editing({ hosts, place }, async () => (await find(ref)) ?? { hosts, place }, { hosts: "Hosts", place: "Its place" });
  let isSaved = false;

  function ask(box, question) {
    box.hidden = false;
    throw new Error(question);
  }

  async function submit(values) {
    const name = values.name.trim();
    const entered = { hosts: values.to.split(/[\s,]+/).filter(Boolean), place: values.place.trim() || "header" };
    const stored = await find(name);
    if (!ref && stored?.status === "set" && !values.replace) ask(replace, `There is a secret named ${name} already. Choose another name, or replace it.`);
    const fields = { hosts: stored?.hosts ?? hosts, place: stored?.place ?? place, ...(await changes({ hosts, place }, entered)) };
    const isHostless = !fields.hosts.length && !home.knownKeys[name] && !name.startsWith("connector.oauth.");
    if (isHostless && !values.nowhere) ask(nowhere, "Name the hosts that may get it, such as api.github.com. Without one, no request can use it.");
    await call("PUT", path`/secrets/${name}`, { value: values.value, ...fields });
    isSaved = true;
    toast("Saved. It cannot be read back.");
  }

  const body = [
    field("Name", h("input", { name: "name", value: ref, required: true, readonly: ref !== "", placeholder: "connector.key.github" })),
    field("Value", h("input", { name: "value", type: "password", required: true, autocomplete: "off", autofocus: ref !== "" })),
    field("Hosts", h("input", { name: "to", value: hosts.join(", "), placeholder: "api.github.com" }), "It is sent to these and nowhere else. Well-known providers need none."),
    field("Place in a request", h("input", { name: "place", value: place, spellcheck: "false" }), "header, query:NAME, form:NAME, path:/bot{key} or basic:USER"),
    replace,
    nowhere,
  ];
  await dialog({ title: ref ? "Set a secret" : "Add a secret", body, action: "Save", submit });
  return isSaved;
}

/** The hosts come from the daemon, never from the message, which a program could have worded. */
export function keyCard(home, ref, { isForModel, onSaved }) {
  const element = h("div.credential");
  const isSet = () => fill(element, h("p", badge("saved", "good"), " ", h("code", ref)));
  const saved = () => (isSet(), onSaved());

  async function chooseAnother() {
    if (await setUpModel()) fill(element, h("p", badge("saved", "good"), " The model is set up. Send your message again."));
  }

  find(ref).then((secret = { ref, hosts: [] }) => {
    if (secret.status === "set") return isSet();
    const need = h("p", secret.status === "rejected" ? "This key was refused, so I need a new one: " : "I need a key to go on: ", h("code", ref));
    if (!secret.hosts.length) return fill(element, need, button("Give the key and its hosts", async () => (await editSecret(home, secret)) && saved()));
    const save = ({ value }) => call("PUT", path`/secrets/${ref}`, { value, hosts: secret.hosts }).then(saved);
    const body = [
      need,
      field(secret.label || ref, h("input", { name: "value", type: "password", required: true, autocomplete: "off" })),
      h("p.muted", "It will be sent only to ", secret.hosts.map((host) => [h("code", host), " "]), "and programs cannot read it."),
    ];
    fill(element, form(save, body, isForModel && button("Choose another model", chooseAnother), h("button.primary", "Save key")));
  });
  return element;
}
