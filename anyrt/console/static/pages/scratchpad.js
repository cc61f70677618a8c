// Run source without deploying it.

import { button, field, fill, form, h, header } from "../lib/dom.js";
import { parseTyped } from "../lib/json.js";
import { backLink } from "../lib/places.js";
import { runPanel } from "../lib/running.js";

const NAME = "scratchpad@v1";
const EXAMPLE = `def main(args):
    name = args.get("name", "world")
    print("greeting", name)
    return {"greeting": f"Hello, {name}!", "at": fmt_ts(now())}
`;

/** The innermost line of the scratchpad that an error passed through. */
function failingLine({ traceback = "" }) {
  const frames = [...traceback.matchAll(/"<scratchpad@v1>", line (\d+)/g)];
  return Number(frames.at(-1)?.[1]) || null;
}

export default function show(root, { signal }) {
  const kept = (name, fallback) => sessionStorage.getItem(`scratch.${name}`) ?? fallback;
  const gutter = h("div.gutter", { "aria-hidden": "true" });
  const source = h("textarea.mono", { name: "source", "aria-label": "Source", spellcheck: "false", wrap: "off", oninput: () => number(), onkeydown }, kept("source", EXAMPLE));
  const args = h("input.mono", { name: "args", spellcheck: "false", value: kept("args", '{"name": "Ada"}') });
  const panel = runPanel(NAME, signal, explain);

  function number(failing) {
    const lines = source.value.split("\n");
    source.rows = Math.max(lines.length + 1, 12);
    fill(gutter, lines.map((_, index) => h(index + 1 === failing ? "mark" : "span", index + 1)));
  }

  // Tab leaves the field, as everywhere else; Enter keeps the indentation instead.
  function onkeydown(event) {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    if (event.ctrlKey || event.metaKey) return editor.requestSubmit();
    const line = source.value.slice(0, source.selectionStart).split("\n").at(-1);
    document.execCommand("insertText", false, `\n${/^ */.exec(line)[0]}${line.endsWith(":") ? "    " : ""}`);
  }

  function explain(error) {
    const line = failingLine(error);
    number(line);
    const offset = source.value.split("\n", line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    const goThere = () => (source.setSelectionRange(offset, offset), source.focus(), gutter.querySelector("mark")?.scrollIntoView({ block: "center" }));
    return line && [button(`Line ${line}`, goThere, { kind: "quiet" }), " "];
  }

  function run(values) {
    number();
    return panel.start({ program: NAME, source: values.source, args: parseTyped("The arguments", values.args) });
  }

  const editor = form(
    run,
    [h("div.editor", gutter, source), field("Arguments", args)],
    h("span.muted", h("kbd", "Ctrl"), " ", h("kbd", "Enter")),
    panel.stop,
    h("button.primary", "Run"),
  );
  editor.addEventListener("input", ({ target }) => sessionStorage.setItem(`scratch.${target.name}`, target.value));
  number();
  fill(
    root,
    backLink("programs", "Programs"),
    header("Scratchpad", "This runs in the jail like any program, and what it does is real. Only its trace keeps the source."),
    editor,
    panel.element,
  );
}
