// One deployed program: its documentation, its versions and its source.

import { call, path } from "../lib/api.js";
import { argumentsOf, definitions, moduleDoc } from "../lib/docstrings.js";
import { badge, button, dialog, empty, field, fill, form, h, header, table } from "../lib/dom.js";
import { ago } from "../lib/format.js";
import { parseTyped } from "../lib/json.js";
import { backLink, withQuery } from "../lib/places.js";
import { runPanel } from "../lib/running.js";
import { findCollection, findType, programSpaces, programsIn, records } from "../lib/store.js";

const HAS_MAIN = /^(def main\(|main\b.*=|from .*\bmain\b)/m;

const withCode = (doc = "") => doc.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));
const unixLines = (text) => text.replaceAll("\r\n", "\n");

function listing(title, code) {
  const lines = unixLines(code).trimEnd().split("\n");
  return h("section", h("h2", title), h("pre.card.source", { tabindex: 0 }, lines.map((line) => h("span", `${line}\n`))));
}

/** The versions that are kept, newest first, without their text. */
async function versionsOf(home, space, name) {
  const type = await findType(home.space, "agent_version");
  const [dataset, { records: [holder] }] = await Promise.all([
    findCollection(home.space, type, "agent_versions"),
    call("POST", path`/v1/spaces/${home.space}/objects/query`, { filter: { "any.type": type }, sort: ["createdAt", "_ver.id"], limit: 1 }),
  ]);
  return records(home.space, { objectId: holder.id, dataset }).query({ filter: { space, name }, sort: ["-number"], projection: { code: -1, modules: -1 } });
}

function author({ kind, run, confined }) {
  if (kind !== "run") return `a ${kind}`;
  return h("a", { href: path`#/runs/${run}` }, confined ? "a confined run" : "a trusted run");
}

function history(wanted, versions) {
  const rows = versions.map((each) => [String(each.number), ago(each.at), author(each.author), each.confinedBy ? badge("confined", "warn") : "trusted"]);
  const advice = ["Compare them with ", h("code", `anyrt program diff ${wanted}`), ", and go back with ", h("code", `anyrt program rollback ${wanted}`), "."];
  return h("section", h("h2", "Versions"), table(["Version", "Written", "By", "Its runs are"], rows), h("p.muted", advice));
}

function documentation(code, title) {
  const source = unixLines(code);
  const entries = definitions(source).map(({ name, signature, doc }) => [h("dt.mono", h("strong", name), signature), h("dd.muted.docstring", withCode(doc))]);
  const doc = moduleDoc(source) || (!title && "It has no docstring.");
  return (doc || entries.length > 0) && h("section.card", title && h("h2.mono", title), h("p.docstring", withCode(doc || "")), entries.length > 0 && h("dl.functions", entries));
}

function runForm(wanted, source, signal) {
  const storageKey = `args ${wanted}`;
  const panel = runPanel(wanted, signal);
  const keys = argumentsOf(source);
  const args = h("textarea.mono", { name: "args", rows: 3, spellcheck: "false", oninput: () => sessionStorage.setItem(storageKey, args.value) }, sessionStorage.getItem(storageKey) ?? "{}");
  const hint = ["JSON. ", keys.length > 0 && ["It reads ", keys.map((key) => [h("code", key), " "])]];
  const start = (values) => panel.start({ program: wanted, args: parseTyped("The arguments", values.args) });
  return h("section", h("h2", "Run it"), form(start, field("Arguments", args, hint), panel.stop, h("button.primary", "Run")), panel.element);
}

function copyToScratchpad(source) {
  function submit() {
    sessionStorage.setItem("scratch.source", source);
    location.hash = "#/scratchpad";
  }
  if ([null, "", source].includes(sessionStorage.getItem("scratch.source"))) return submit();
  return dialog({ title: "Replace your draft?", body: h("p", "The scratchpad has source that is not saved anywhere."), action: "Replace", kind: "danger", submit });
}

export default async function show(root, { home, args: [wanted], signal }) {
  const [, prefix = "", spec] = /^(.*:)?(.*)$/s.exec(wanted);
  const place = programSpaces(home).find((each) => each.prefix === prefix);
  const program = place && (await programsIn(place.space)).find((candidate) => candidate.spec === spec);
  const back = backLink("programs", "Programs");
  if (!program) return fill(root, back, empty(`${wanted} is not deployed`, "The list of programs shows what is."));

  const [{ code: source = "", modules = [], confinedBy, shipped }, versions] = await Promise.all([program.source(), versionsOf(home, place.space, spec)]);
  const writer = versions[0]?.author ?? (confinedBy ? { kind: "run", run: confinedBy.run, confined: true } : { kind: shipped ? "release" : "person" });
  fill(
    root,
    back,
    header(
      wanted,
      ["Written by ", author(writer), " ", ago(program.modifiedAt), ".", confinedBy && " Runs that load it are confined."],
      h("a.button", { href: withQuery("runs", { program: wanted }) }, "Its runs"),
      // The scratchpad would run it as the person's own, and look for what it uses in the agent space.
      !prefix && !modules.length && !confinedBy && button("Copy to the scratchpad", () => copyToScratchpad(source)),
    ),
    HAS_MAIN.test(source) && runForm(wanted, source, signal),
    documentation(source),
    modules.map(({ path, code }) => documentation(code, path)),
    versions.length > 0 && history(wanted, versions),
    listing(modules.length ? "program.py" : "Source", source),
    modules.map(({ path, code }) => listing(path, code)),
  );
}
