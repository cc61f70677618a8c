// What the agent remembers: search, correct, forget.

import { call, path } from "../lib/api.js";
import { badge, button, confirmDelete, debounced, dialog, empty, field, fill, h, header, searchBox } from "../lib/dom.js";
import { ago, text } from "../lib/format.js";
import { findCollection, findType, records } from "../lib/store.js";

const PAGE = 50;
const NOTHING_YET = ["Nothing is remembered yet", "Tell the agent something worth keeping, such as “Remember that I like short answers”."];

/** The memory dataset, or nothing before the agent has first written to it. */
async function findMemory(space) {
  const type = await findType(space, "agent_brain");
  if (!type) return undefined;
  const [dataset, { objectId }] = await Promise.all([
    findCollection(space, type, "agent_memory_items"),
    call("POST", path`/v1/spaces/${space}/bundles/${"bao/v1"}/children`, { seed: "bao/brain/v1", type }),
  ]);
  return dataset && records(space, { objectId, dataset });
}

export default async function show(root, { home }) {
  const memory = await findMemory(home.space);
  const title = header("Memory", "Lasting facts that the agent brings up when they bear on a message.");
  if (!memory) return fill(root, title, empty(...NOTHING_YET));

  const list = h("section");
  const search = searchBox("Search memory", debounced(load));
  let limit = PAGE;

  async function find(words) {
    if (!words) return memory.query({ sort: ["-_ver.id"], limit });
    const query = words.replace(/(?<=[\p{L}\p{N}])$/u, "*"); // the last word may be half typed
    const { hits = [] } = await call("POST", path`/v1/spaces/${home.space}/search`, { query, scopes: ["agent"], limit: 100 });
    const ids = hits.map((hit) => hit.recordId);
    const items = await memory.query({ filter: { id: { $in: ids } } });
    return items.sort((a, b) => ids.indexOf(a.id) - ids.indexOf(b.id));
  }

  async function load() {
    const words = search.value.trim();
    const items = await find(words);
    if (words !== search.value.trim()) return;
    const nothing = words ? empty("No memory has these words", "Search matches words, not meanings. Try another.") : empty(...NOTHING_YET);
    const more = button("Show more", () => load((limit += PAGE)), { kind: "more", key: "more" });
    fill(list, items.length ? items.map((item) => card(item, memory, load)) : nothing, !words && items.length === limit && more);
  }

  await load();
  fill(root, title, h("div.filters", search), list);
}

function card(item, memory, reload) {
  const forget = () => confirmDelete("Forget this?", item.context, () => memory.delete(item.id).then(reload));
  return h(
    "article.card.note",
    h("p.name", item.context),
    h(
      "div.actions",
      button("Edit", () => edit(item, memory, reload), { kind: "quiet", key: `edit ${item.id}` }),
      button("Delete", forget, { kind: "quiet", key: `delete ${item.id}` }),
    ),
    item.body && h("p.muted.body", item.body),
    h(
      "footer.muted",
      badge(item.category, "busy"),
      (item.tags ?? []).map((tag) => badge(text(tag))),
      h("span", `confidence ${item.confidence ?? 5}/10`),
      h("span", item.accessCount ? `recalled ${item.accessCount}×` : "never recalled"),
      item.source && h("span", `from ${item.source}`),
      ago(item.createdAt),
    ),
  );
}

function edit(item, memory, reload) {
  const scale = (name, min) => h("input", { name, type: "number", min, max: 10, step: "any", required: true, value: item[name] ?? 5 });
  return dialog({
    title: "Edit memory",
    body: [
      field("Fact", h("input", { name: "context", required: true, pattern: ".*\\S.*", value: item.context?.replace(/\s+/g, " ") })),
      field("Details", h("textarea", { name: "body", rows: 4 }, item.body)),
      field("Tags", h("input", { name: "tags", value: (item.tags ?? []).join(", ") }), "Separated by commas."),
      h("div.pair", field("Confidence", scale("confidence", 0)), field("Importance", scale("importance", 1))),
    ],
    action: "Save",
    async submit({ context, body, tags, confidence, importance }) {
      const list = tags.split(",").map((tag) => tag.trim()).filter(Boolean);
      await memory.set(item.id, { context: context.trim(), body, tags: list, confidence: +confidence, importance: +importance });
      await reload();
    },
  });
}
