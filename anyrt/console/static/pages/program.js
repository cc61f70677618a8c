// One deployed program: its documentation and its source.

import { button, empty, fill, h, header } from "../lib/dom.js";
import { ago } from "../lib/format.js";
import { programsIn, shelves } from "../lib/store.js";

// The daemon never parses a program's source, so its docstrings are picked out here.
const MODULE_DOC = /^(?:\s*#.*\n)*\s*r?("""|''')([^]*?)\1/;
const FUNCTION = /^def ([a-zA-Z]\w*)\(((?:.*\n(?=[ )]))*?.*):\n(?:\s+r?"""\s*(.*?)(?:"""|$))?/gm;

const withCode = (doc = "") => doc.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));

export default async function show(root, { home, args: [wanted] }) {
  const [, prefix = "", spec] = /^(.*:)?(.*)$/s.exec(wanted);
  const place = shelves(home).find((shelf) => shelf.prefix === prefix);
  const program = place && (await programsIn(place.space)).find((candidate) => candidate.spec === spec);
  const back = h("a", { href: "#/programs" }, "← Programs");
  if (!program) return fill(root, back, empty(`${wanted} is not deployed`, "The list of programs shows what is."));

  const source = (await program.source()).replaceAll("\r\n", "\n");
  const functions = [...source.matchAll(FUNCTION)].map(([, name, rest, doc]) => [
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
      button("Copy to the scratchpad", copy),
    ),
    h("section.card", h("p.docstring", withCode(MODULE_DOC.exec(source)?.[2].trim() ?? "It has no docstring.")), h("dl.functions", functions)),
    h("section", h("h2", "Source"), h("pre.card.source", { tabindex: 0 }, source.trimEnd().split("\n").map((line) => h("span", `${line}\n`)))),
  );
}
