// The daemon never parses a program's source, so its docstrings are picked out here.

const MODULE_DOC = /^(?:\s*#.*\n)*\s*r?("""|''')([^]*?)\1/;
const DEFINITION = /^( {4})?(def|class) (\w+)(\((?:.*\n(?= +\S| *\)))*?.*?)?:[ \t]*(?:#.*)?\n(?:\s+r?("""|''')([^]*?)\5)?/gm;
const ARGUMENT = /\bargs(?:\.get\(|\[)["'](\w+)["']/g;

function dedented(doc = "") {
  const [first, ...rest] = doc.split("\n");
  const margin = Math.min(...rest.filter((line) => line.trim()).map((line) => line.search(/\S/)));
  return [first, ...rest.map((line) => line.slice(margin))].join("\n").trim();
}

export const moduleDoc = (source) => dedented(MODULE_DOC.exec(source)?.[2]);

/** The public functions, classes and methods: [{name, signature, doc}]. */
export function definitions(source) {
  const found = [];
  let owner = null; // the public class that the last unindented definition began
  for (const [, indent, keyword, name, rest = "", , doc] of source.matchAll(DEFINITION)) {
    const isPublic = !name.startsWith("_");
    if (!indent) owner = keyword === "class" && isPublic ? name : null;
    if (!isPublic || (indent && !owner)) continue;
    const signature = keyword === "class" ? "" : rest.replace(/\s+/g, " ").replace("( ", "(").replace(/,? \)/, ")");
    found.push({ name: indent ? `${owner}.${name}` : name, signature, doc: dedented(doc) });
  }
  return found;
}

/** The keys that it reads from `args`. */
export const argumentsOf = (source) => [...new Set([...source.matchAll(ARGUMENT)].map(([, key]) => key))];
