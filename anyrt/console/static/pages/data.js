// What the agent has saved in a space: its pages, the objects of each type, and its files.

import { fileList } from "../data/files.js";
import { recordTable } from "../data/table.js";
import { call, path } from "../lib/api.js";
import { button, debounced, empty, fill, h, header, searchBox, select, table } from "../lib/dom.js";
import { fileCard } from "../lib/files.js";
import { ago, text } from "../lib/format.js";
import { keepFilter, withQuery } from "../lib/places.js";
import { containing, propertyColumns } from "../lib/store.js";

const PAGE = 50;
const PAGE_TYPE = { id: "page", name: "Page" };
const HAS_OWN_PAGE = ["program"];

const typeName = ({ name, xKey }) => text(name || xKey);

export default async function show(root, { home, query, signal }) {
  const space = query.get("space") ?? home.space;
  if (query.has("file")) return fill(root, h("a.back", { href: withQuery("data", { space }) }, "← Data"), header("File"), h("div.card", fileCard(`any://f/${space}/${query.get("file")}`)));

  const [{ spaces = [] }, { types: all = [] }] = await Promise.all([call("GET", "/v1/spaces"), call("GET", path`/v1/spaces/${space}/types`)]);
  const types = [PAGE_TYPE, ...all.filter(({ builtIn, xKey }) => !builtIn && !HAS_OWN_PAGE.includes(xKey))];
  const type = types.find(({ id }) => id === query.get("type"));
  const go = (values) => (location.hash = withQuery("data", values));
  const own = spaces.filter(({ id }) => [home.space, space].includes(id) || !Object.values(home.overlays).includes(id));
  const names = Object.fromEntries(own.map(({ id, name }) => [id, name || id]));
  const kinds = { "": "Everything", ...Object.fromEntries(types.map((each) => [each.id, typeName(each)])) };
  const pickers = [
    own.length > 1 && select({ "aria-label": "Space", onchange: ({ target }) => go({ space: target.value }) }, names, space),
    select({ "aria-label": "Type", onchange: ({ target }) => go({ space, type: target.value }) }, kinds, type?.id),
  ];
  const content = await (type ? objectsOf(space, type, signal) : Promise.all([latest(space, types, query, signal), fileList(space, "", signal)]));
  fill(root, header("Data", "The pages, tables and files that the agent and your programs have saved.", pickers), content);
}

async function objectsOf(space, type, signal) {
  const name = { title: "Name", path: ["any", "name"], link: ({ id }) => path`#/data/${space}/${id}` };
  const columns = [name, ...(await propertyColumns(space, type.id)), { title: "Changed", path: ["modifiedAt"] }];
  return recordTable({ title: typeName(type), space, target: path`/v1/spaces/${space}/objects/query`, query: { filter: { "any.type": type.id } }, columns }, signal);
}

async function latest(space, types, query, signal) {
  const list = h("section");
  const { bundles = [] } = await call("GET", path`/v1/spaces/${space}/bundles`, undefined, signal);
  const agentsRoot = bundles.find(({ id }) => id === "bao/v1")?.rootId ?? ""; // an empty page
  const search = searchBox("Search by name", debounced(() => signal.aborted || (keepFilter(query, "q", search.value), load(PAGE))), { value: query.get("q") });
  function row({ id, any, modifiedAt }) {
    const type = types.find((each) => each.id === any.type);
    return [h("a.name.clip", { href: path`#/data/${space}/${id}` }, text(any.name || "Untitled")), h("a", { href: withQuery("data", { space, type: type.id }) }, typeName(type)), ago(modifiedAt)];
  }
  async function load(limit) {
    const typed = search.value;
    const named = typed.split(/\s+/).filter(Boolean).map((word) => ({ "any.name": containing(word) }));
    const filter = { $and: [{ "any.type": { $in: types.map(({ id }) => id) }, id: { $ne: agentsRoot } }, ...named] };
    const { records = [] } = await call("POST", path`/v1/spaces/${space}/objects/query`, { filter, sort: ["-_ver.id"], limit }, signal);
    if (typed !== search.value) return;
    const none = typed ? empty("Nothing has this name", "Try fewer words.") : empty("Nothing is saved here yet", "Ask the agent: “Keep a table of my expenses”.");
    fill(list, records.length ? table(["Name", "Type", "Changed"], records.map(row)) : none, records.length === limit && button("Show more", () => load(limit * 2), { kind: "more", key: "more" }));
  }
  await load(PAGE);
  return [h("div.filters", search), list];
}
