// One deployed program: its documentation, its versions and its source.

import { call, path } from "../lib/api.js";
import { badge, button, empty, fill, h, header, table } from "../lib/dom.js";
import { ago } from "../lib/format.js";
import { findCollection, findType, programSpaces, programsIn, records } from "../lib/store.js";

// The daemon never parses a program's source, so its docstrings are picked out here.
const MODULE_DOC = /^(?:\s*#.*\n)*\s*r?("""|''')([^]*?)\1/;
const FUNCTION = /^def ([a-zA-Z]\w*)\(((?:.*\n(?=[ )]))*?.*):\n(?:\s+r?"""\s*(.*?)(?:"""|$))?/gm;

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

export default async function show(root, { home, args: [wanted] }) {
  const [, prefix = "", spec] = /^(.*:)?(.*)$/s.exec(wanted);
  const place = programSpaces(home).find((each) => each.prefix === prefix);
  const program = place && (await programsIn(place.space)).find((candidate) => candidate.spec === spec);
  const back = h("a", { href: "#/programs" }, "← Programs");
  if (!program) return fill(root, back, empty(`${wanted} is not deployed`, "The list of programs shows what is."));

  const [{ code: source = "", modules = [], confinedBy, shipped }, versions] = await Promise.all([program.source(), versionsOf(home, place.space, spec)]);
  const writer = versions[0]?.author ?? (confinedBy ? { kind: "run", run: confinedBy.run, confined: true } : { kind: shipped ? "release" : "person" });
  const functions = [...unixLines(source).matchAll(FUNCTION)].map(([, name, rest, doc]) => [
    h("dt.mono", h("strong", name), `(${rest.replace(/\s+/g, " ").trim().replace(/,? \)/, ")")}`),
    h("dd.muted", withCode(doc)),
  ]);
  function copy() {
    sessionStorage.setItem("scratch.source", source);
    location.hash = "#/scratchpad";
  }
  fill(
    root,
    back,
    header(
      wanted,
      ["Written by ", author(writer), " ", ago(program.modifiedAt), ".", confinedBy && " Runs that load it are confined."],
      h("a.button", { href: `#/runs?${new URLSearchParams({ program: wanted })}` }, "Its runs"),
      // The scratchpad would run it as the person's own.
      !modules.length && !confinedBy && button("Copy to the scratchpad", copy),
    ),
    h("section.card", h("p.docstring", withCode(MODULE_DOC.exec(unixLines(source))?.[2].trim() ?? "It has no docstring.")), h("dl.functions", functions)),
    versions.length > 0 && history(wanted, versions),
    listing(modules.length ? "program.py" : "Source", source),
    modules.map(({ path, code }) => listing(path, code)),
  );
}
