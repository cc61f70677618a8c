// Run source without deploying it.

import { call, path } from "../lib/api.js";
import { button, field, fill, form, h, header, parseJson } from "../lib/dom.js";
import { amount, duration, outcome, text } from "../lib/format.js";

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

export default function show(root) {
  const kept = (name, fallback) => sessionStorage.getItem(`scratch.${name}`) ?? fallback;
  const gutter = h("div.gutter", { "aria-hidden": "true" });
  const source = h("textarea.mono", { name: "source", "aria-label": "Source", spellcheck: "false", wrap: "off", oninput: () => number(), onkeydown }, kept("source", EXAMPLE));
  const args = h("input.mono", { name: "args", spellcheck: "false", value: kept("args", '{"name": "Ada"}') });
  const result = h("section", { "aria-live": "polite" });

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

  const stop = button("Stop", async () => {
    const { live } = await call("GET", `/runs?${new URLSearchParams({ status: "running", program: NAME })}`);
    if (live.length) await call("POST", path`/break/${live[0].runId}`, { hard: true });
  });
  stop.classList.add("while-busy");

  async function run(values) {
    const body = { program: NAME, source: values.source, args: parseJson("Arguments", values.args) };
    fill(result);
    const { status, value, error, traceRef, durationMs, fuelUsed } = await call("POST", "/run", body);
    const line = error && failingLine(error);
    const { trace } = await call("GET", `/runs/${traceRef}`);
    const records = trace?.more ? [...trace.records, { printed: "…\n" }, trace.ending] : trace?.records;
    const printed = records?.map((record) => record.printed ?? "").join("");
    number(line);
    fill(
      result,
      h("div.actions", outcome(status), h("span.muted", `${duration(durationMs)} · ${amount(fuelUsed)} fuel`), h("a", { href: `#/runs/${traceRef}` }, "View run")),
      error && h("p.problem", line && `Line ${line}: `, `${error.type}: ${error.message}`),
      printed && [h("h3", "Printed"), h("pre", printed)],
      error ? error.traceback && [h("h3", "Traceback"), h("pre", error.traceback)] : [h("h3", "Result"), h("pre", text(value))],
    );
    if (!line) result.firstChild.scrollIntoView({ block: "nearest" });
    else gutter.querySelector("mark")?.scrollIntoView({ block: "nearest" });
  }

  const editor = form(
    run,
    [h("div.editor", gutter, source), field("Arguments", args)],
    h("span.muted", h("kbd", "Ctrl"), " ", h("kbd", "Enter")),
    stop,
    h("button.primary", "Run"),
  );
  editor.addEventListener("input", ({ target }) => sessionStorage.setItem(`scratch.${target.name}`, target.value));
  number();
  fill(
    root,
    h("a", { href: "#/programs" }, "← Programs"),
    header("Scratchpad", "This runs in the jail like any program, and what it does is real. Only its trace keeps the source."),
    editor,
    result,
  );
}
