// What the agent remembers: search, add, correct, forget, and choose what is in the profile.

import { call, path, postsOnce, sentence, watch } from "../lib/api.js";
import { badge, button, checkbox, confirmDelete, debounced, dialog, empty, field, fill, h, header, searchBox, toast } from "../lib/dom.js";
import { editing } from "../lib/edits.js";
import { ago, text } from "../lib/format.js";
import { keepFilter } from "../lib/places.js";
import { findCollection, findType, records } from "../lib/store.js";

const PAGE = 50;
const PROFILE = "profile";
const SUPERSEDED = "superseded";
const ALIKE = 0.25; // a hit that is less alike than this, and has none of the words, is left out
const LABELS = { context: "The fact", body: "Its text", tags: "Its list of tags", confidence: "Its confidence", importance: "Its importance" };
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

const post = postsOnce();

/** Changes go through the agent's own program, which notes them so that no job takes them back. */
async function change(args) {
  const { status, error } = await post("/run", { program: "agent:memory@v1", args });
  if (status !== "ok") throw new Error(sentence(error.message));
}

const tagged = (item, tag) => (item.tags ?? []).includes(tag);

export default async function show(root, { home, query, signal }) {
  let memory = await findMemory(home.space);
  const [list, searching] = [h("section"), h("p.muted", { role: "status" })];
  const search = searchBox("Search memory", debounced(() => signal.aborted || (keepFilter(query, "q", search.value), load())), { value: query.get("q") });
  let limit = PAGE;

  async function find(words) {
    if (!words) {
      const [profile, newest] = await Promise.all([memory.query({ filter: { tags: PROFILE } }), memory.query({ sort: ["-_ver.id"], limit })]);
      const always = profile.filter((item) => !tagged(item, SUPERSEDED));
      return { always, items: newest.filter(({ id }) => !always.some((item) => item.id === id)), more: newest.length === limit };
    }
    const ask = (query, mode) => call("POST", path`/v1/spaces/${home.space}/search`, { query, mode, scopes: ["agent"], limit: 100, maxData: 1 });
    // The last word may be half typed.
    const [byWords, byMeaning] = await Promise.all([ask(words.replace(/(?<=[\p{L}\p{N}])$/u, "*"), "fts"), ask(words, "hybrid")]);
    const ids = [...(byWords.hits ?? []), ...(byMeaning.hits ?? []).filter((hit) => hit.similarity >= ALIKE)].map((hit) => hit.recordId);
    const items = await memory.query({ filter: { id: { $in: ids } } });
    return { items: items.sort((a, b) => ids.indexOf(a.id) - ids.indexOf(b.id)) };
  }

  async function load() {
    const words = search.value.trim();
    memory ??= await findMemory(home.space);
    const { always = [], items = [], more } = memory ? await find(words) : {};
    if (words !== search.value.trim()) return;
    const cards = (some) => some.map((item) => card(item, load, memory));
    fill(
      list,
      always.length > 0 && [h("h2", "Profile"), h("p.muted", "These are in every prompt."), cards(always), items.length > 0 && h("h2", "Other memories")],
      cards(items),
      !always.length && !items.length && (words ? empty("No memory is like this", "Try other words.") : empty(...NOTHING_YET)),
      more && button("Show more", () => load((limit += PAGE)), { kind: "more", key: "more" }),
    );
  }

  const drawEmbedder = ({ state, summary, waiting }) => (searching.textContent = waiting || ["downloading", "failed"].includes(state) ? summary : "");
  await Promise.all([load(), watch(2000, () => call("GET", "/embedder"), drawEmbedder, signal)]);
  const add = button("Add a memory", () => edit({}, load), { kind: "primary", key: "add" });
  fill(root, header("Memory", "Lasting facts that the agent brings up when they bear on a message.", add), h("div.filters", search), searching, list);
}

function card(item, reload, memory) {
  const warning = [
    h("strong", item.context),
    h("br"),
    "The turn in which you said it, and other sentences that tell it, will be hidden from the agent. No job will bring it back. ",
    "Your chat keeps its messages. Traces keep the prompts that had it until they expire, which takes 60 days unless you have set another time.",
  ];
  const forget = () => confirmDelete("Forget this?", warning, () => change({ forget: item.id }).then(reload));
  return h(
    "article.card.note",
    h("p.name", item.context),
    h(
      "div.actions",
      button("Edit", () => edit(item, reload, memory), { kind: "quiet", key: `edit ${item.id}` }),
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

function edit(item, reload, memory) {
  const scale = (name, min) => h("input", { name, type: "number", min, max: 10, step: "any", required: true, value: item[name] ?? 5 });
  const own = (item.tags ?? []).filter((tag) => ![PROFILE, SUPERSEDED].includes(tag));
  const changes = editing(item, async () => (await memory.query({ filter: { id: item.id } }))[0], LABELS);
  const { context = "", body = "", confidence = 5, importance = 5 } = item;
  const before = { context: context.replace(/\s+/g, " ").trim(), body, tags: [...own, ...(tagged(item, PROFILE) ? [PROFILE] : [])], confidence, importance };
  return dialog({
    title: item.id ? "Edit memory" : "Add a memory",
    body: [
      tagged(item, SUPERSEDED) && h("p.muted", "A newer memory has replaced this one. Saving makes this one current again, beside the newer."),
      field("Fact", h("input", { name: "context", required: true, pattern: ".*\\S.*", value: before.context })),
      field("Details", h("textarea", { name: "body", rows: 4 }, item.body)),
      field("Tags", h("input", { name: "tags", value: own.join(", ") }), "Separated by commas."),
      h("div.pair", field("Confidence", scale("confidence", 0)), field("Importance", scale("importance", 1))),
      checkbox("always", "Keep it in the profile, which is in every prompt", { checked: tagged(item, PROFILE) }),
    ],
    action: "Save",
    async submit({ context, body, tags, confidence, importance, always }) {
      const list = [...tags.split(",").map((tag) => tag.trim()), always && PROFILE].filter(Boolean);
      const fields = { context: context.trim(), body, tags: list, confidence: +confidence, importance: +importance };
      const changed = item.id && (await changes(tagged(item, SUPERSEDED) ? { ...before, context: null } : before, fields));
      if (!item.id) await change({ add: { category: "fact", ...fields } });
      else if (Object.keys(changed).length) await change({ edit: item.id, fields: changed });
      if (tagged(item, SUPERSEDED)) toast("It is current again");
      await reload();
    },
  });
}
