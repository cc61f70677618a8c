// One deployed program: its documentation and its source.

import { button, empty, fill, h, header } from "../lib/dom.js";
import { ago } from "../lib/format.js";
import { programSpaces, programsIn } from "../lib/store.js";

// The daemon never parses a program's source, so its docstrings are picked out here.
const MODULE_DOC = /^(?:\s*#.*\n)*\s*r?("""|''')([^]*?)\1/;
const FUNCTION = /^def ([a-zA-Z]\w*)\(((?:.*\n(?=[ )]))*?.*):\n(?:\s+r?"""\s*(.*?)(?:"""|$))?/gm;

const withCode = (doc = "") => doc.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));
const unixLines = (text) => text.replaceAll("\r\n", "\n");

function listing(title, code) {
  const lines = unixLines(code).trimEnd().split("\n");
  return h("section", h("h2", title), h("pre.card.source", { tabindex: 0 }, lines.map((line) => h("span", `${line}\n`))));
}

export default async function show(root, { home, args: [wanted] }) {
  const [, prefix = "", spec] = /^(.*:)?(.*)$/s.exec(wanted);
  const place = programSpaces(home).find((each) => each.prefix === prefix);
  const program = place && (await programsIn(place.space)).find((candidate) => candidate.spec === spec);
  const back = h("a", { href: "#/programs" }, "← Programs");
  if (!program) return fill(root, back, empty(`${wanted} is not deployed`, "The list of programs shows what is."));

  const { code: source = "", modules = [] } = await program.source();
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
      ["Deployed ", ago(program.modifiedAt)],
      h("a.button", { href: `#/runs?${new URLSearchParams({ program: wanted })}` }, "Its runs"),
      !modules.length && button("Copy to the scratchpad", copy),
    ),
    h("section.card", h("p.docstring", withCode(MODULE_DOC.exec(unixLines(source))?.[2].trim() ?? "It has no docstring.")), h("dl.functions", functions)),
    listing(modules.length ? "program.py" : "Source", source),
    modules.map(({ path, code }) => listing(path, code)),
  );
}
