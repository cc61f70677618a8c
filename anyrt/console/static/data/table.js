// Records as a table. The store sorts and filters them, so that holds for all and not only those shown.

import { send } from "../lib/api.js";
import { button, debounced, fill, h, searchBox } from "../lib/dom.js";
import { saveFile } from "../lib/files.js";
import { exactly } from "../lib/format.js";
import { parseExact } from "../lib/json.js";
import { addressOf } from "../lib/places.js";
import { cellText, toCsv } from "./csv.js";
import { fieldOf, filterOf, valueAt } from "./filter.js";

const PAGE = 100;
const EXPORT_PAGE = 2000;
const MAX_COLUMNS = 40; // that are shown; an export has all
const CELL_CHARS = 300;

/** A value as a page shows it: an instant in the user's zone. */
export const shownText = (value) => (value?.$date ? exactly(value) : cellText(value));

/**
 * `target` and `query` say what to read. `columns` is [{title, path, link?}]; with `grows`, each other
 * field that a record has becomes one too.
 */
export async function recordTable({ title, space, target, query, columns, grows = false, typed = "" }, signal) {
  let [shown, sorted, asked] = [[], null, 0];
  const sample = []; // the first rows, and any other that had a new field
  const search = searchBox(`Filter ${title}`, debounced(() => load(0)), { value: typed, placeholder: "Words, or a test such as amount > 10" });
  const count = h("span.muted", { role: "status" });
  const grid = h("div.grid", { tabindex: 0, role: "region", "aria-label": title });
  const more = button("Show more", () => load(shown.length), { kind: "more" });

  async function read(selection, offset, limit) {
    const body = { ...query, ...selection, offset, limit, includeTotal: !offset };
    const { records = [], total } = parseExact(await (await send("POST", target, body, signal)).text());
    const known = new Set(columns.map((column) => column.title));
    for (const record of records) {
      const added = grows ? Object.keys(record).filter((name) => !name.startsWith("_") && !known.has(name)) : [];
      added.forEach((name) => known.add(name) && columns.push({ title: name, path: [name] }));
      if (added.length || sample.length < PAGE) sample.push(record);
    }
    return { records, total };
  }

  const filter = () => filterOf(search.value.trim(), columns, sample);

  function selection() {
    const conditions = [query.filter, ...filter().conditions].filter(Boolean);
    const order = sorted ? [(sorted.descending ? "-" : "") + fieldOf(sorted.column)] : ["_ver.id"];
    return { filter: conditions.length ? { $and: conditions } : {}, sort: order.includes("id") || order.includes("-id") ? order : [...order, "id"] };
  }

  async function load(offset) {
    const turn = ++asked;
    const { records, total } = await read(selection(), offset, PAGE);
    if (turn !== asked) return;
    shown = [...shown.slice(0, offset), ...records];
    if (!offset) count.textContent = `${total.toLocaleString("en")} ${total === 1 ? "row" : "rows"} ${filter().note ?? ""}`;
    more.hidden = records.length < PAGE;
    const visible = columns.slice(0, MAX_COLUMNS);
    fill(grid, h("table", h("thead", h("tr", visible.map(heading))), h("tbody", shown.map((record) => h("tr", visible.map((column) => cell(record, column)))))));
  }

  function heading(column) {
    const direction = sorted?.column === column && (sorted.descending ? "descending" : "ascending");
    const sort = () => ((sorted = { column, descending: direction === "ascending" }), load(0));
    return h("th", { scope: "col", "aria-sort": direction }, button(column.title, sort, { kind: "quiet", key: column.title }));
  }

  function cell(record, column) {
    const value = valueAt(record, column);
    const whole = shownText(value);
    const text = whole.length > CELL_CHARS ? h("details", h("summary", `${whole.slice(0, CELL_CHARS)}…`), whole) : whole;
    const href = column.link?.(record) ?? addressOf(whole, space);
    return h(typeof value === "number" || JSON.isRawJSON(value) ? "td.number" : "td", href ? h("a", { href }, whole || "Untitled") : text);
  }

  async function save() {
    const [chosen, all] = [selection(), []];
    for (let offset = 0; all.length === offset; offset += EXPORT_PAGE) all.push(...(await read(chosen, offset, EXPORT_PAGE)).records);
    saveFile(toCsv([columns.map((column) => column.title), ...all.map((record) => columns.map((column) => valueAt(record, column)))]), `${title}.csv`);
  }

  await load(0);
  return h("section", h("div.head", h("h2", title), count), h("div.filters", search, button("Export CSV", save, { name: `Export CSV: ${title}` })), grid, more);
}
