// Signing in to a service. The address, scopes and hosts come from the daemon, never from a message.

import { call, path, pause } from "./api.js";
import { badge, button, confirmDelete, field, fill, form, h, table, toast } from "./dom.js";

const POLL_MS = 400;
const codes = (names) => names.map((name) => [h("code", name), " "]);

/** `onConnected` is told whether a run was still waiting for the sign-in. */
export function signInCard(name, onConnected) {
  const element = h("div.credential", { "data-service": name });
  const target = path`/oauth/${name}`;

  function offer(status) {
    if (status.connected && !status.asked) {
      return fill(element, h("p", badge("connected", "good"), " ", h("code", name), status.account && ` as ${status.account}`));
    }
    const body = [
      h("p", "I need you to sign in to ", h("code", name), "."),
      status.wantedScopes.length > 0 && h("p.muted", "I ask for ", codes(status.wantedScopes)),
      status.hosts.length > 0 && h("p.muted", "Its token goes only to ", codes(status.hosts), "and I may then read from there without asking."),
      status.problem && h("p.muted", `Last time, ${status.problem}.`),
      !status.configured && [
        field("Client id", h("input", { name: "client_id", required: true, autocomplete: "off" }), "Of the app that you registered there. docs/oauth.md has the steps."),
        field("Client secret", h("input", { name: "client_secret", type: "password", autocomplete: "off" }), "If the app has one."),
      ],
    ];
    fill(element, form(begin, body, h("button.primary", "Connect")));
  }

  async function begin(client) {
    for (const [part, value] of Object.entries(client)) {
      if (value.trim()) await call("PUT", path`/secrets/${`connector.oauth.${name}.${part}`}`, { value });
    }
    const { address, redirectUri } = await call("POST", `${target}/connect`, {});
    if (address) {
      const pasted = field("The address of that page", h("input", { name: "address", required: true, autocomplete: "off" }));
      fill(
        element,
        h("p", h("a", { href: address, target: "_blank", rel: "noopener noreferrer" }, `Sign in at ${new URL(address).host}`)),
        h("p.muted", "If anyrt runs on another machine, you end on a page that does not load, at ", h("code", redirectUri), "."),
        form((body) => call("POST", `${target}/finish`, body), pasted, h("button", "Finish")),
      );
    }
    follow().catch((error) => toast(error.message, "bad"));
  }

  async function follow() {
    let [status, awaited] = [await call("GET", target), false];
    while (status.pending) {
      awaited = status.awaited;
      await pause(POLL_MS);
      status = await call("GET", target);
    }
    offer(status);
    if (!status.connected || status.problem) return;
    for (const other of document.querySelectorAll(`[data-service="${CSS.escape(name)}"]`)) other.dispatchEvent(new Event("connected"));
    await onConnected(awaited);
  }

  const load = () => call("GET", target).then(offer, (error) => fill(element, h("p.muted", error.message)));
  element.addEventListener("connected", load);
  load();
  return element;
}

export function connectionsSection(statuses, reload) {
  const card = h("div");

  function row({ provider, connected, problem, account, scopes }) {
    async function disconnect() {
      const { revoked } = await call("DELETE", path`/oauth/${provider}`);
      toast(revoked ? "Disconnected, and revoked." : "Disconnected here. Remove the app in your account there too.");
      await reload();
    }
    const confirm = () => confirmDelete("Delete this connection?", `Programs that need ${provider} will ask you to sign in again.`, disconnect);
    const connect = () => fill(card, h("div.card", signInCard(provider, reload)));
    const [verb, work] = connected ? ["Disconnect", confirm] : ["Sign in", connect];
    return [
      [h("span.name.mono", provider), h("small.muted", account)],
      connected ? badge("connected", "good") : badge("not connected", problem ? "bad" : "plain"),
      h("span.muted", scopes.join(" ")),
      button(verb, work, { kind: "quiet", key: `oauth ${provider}`, name: `${verb}: ${provider}` }),
    ];
  }
  return h("section", h("h2", "Accounts"), table(["Service", "Status", "Scopes", ""], statuses.map(row)), card);
}
