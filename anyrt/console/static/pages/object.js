// One object of a space: its properties, its text, its datasets and its files.

import { fileList } from "../data/files.js";
import { recordTable, shownText } from "../data/table.js";
import { call, path } from "../lib/api.js";
import { empty, facts, fill, h, header } from "../lib/dom.js";
import { ago, text } from "../lib/format.js";
import { render } from "../lib/markdown.js";
import { backLink } from "../lib/places.js";
import { propertyColumns } from "../lib/store.js";

const RENDERED_CHARS = 200_000;

export default async function show(root, { args: [space, id], query, signal }) {
  const base = path`/v1/spaces/${space}`;
  const back = backLink("data", "Data");
  const found = call("GET", base + path`/objects/${id}`).catch((error) => ([404, 409, 410].includes(error.status) ? {} : Promise.reject(error)));
  const { record } = await found;
  if (!record?.any) return fill(root, back, header("Data"), empty("This is not here", "It was deleted, or the link is wrong."));

  const owners = [record.any.type, id];
  const datasets = ((await call("GET", `${base}/datasets`)).datasets ?? []).filter((dataset) => dataset.owners?.some((owner) => owners.includes(owner)));
  if (datasets.some(({ module }) => module === "chat")) return location.replace(path`#/chat/${id}`);

  function tableOf({ name, schema }) {
    const title = owners.reduce((key, owner) => key.replace(`${owner}_`, ""), name);
    const columns = ["id", ...Object.keys(schema?.properties ?? {})].map((key) => ({ title: key, path: [key] }));
    const typed = [name, title].includes(query.get("dataset")) ? `id = "${query.get("record")}"` : "";
    return recordTable({ title, space, target: `${base}/query`, query: { objectId: id, dataset: name }, columns, grows: true, typed }, signal);
  }

  const [columns, ...parts] = await Promise.all([
    propertyColumns(space, record.any.type),
    datasets.some(({ module }) => module === "editor") && prose(space, id),
    ...datasets.filter(({ module }) => module === "records").map(tableOf),
    fileList(space, id, signal),
  ]);
  const properties = columns.map(({ title, path: [type, key] }) => [title, shownText(record[type]?.[key])]).filter(([, value]) => value);
  fill(root, back, header(text(record.any.name || "Untitled"), ["Changed ", ago(record.modifiedAt)]), properties.length > 0 && h("div.card", facts(Object.fromEntries(properties))), parts);
}

async function prose(space, id) {
  const { content } = await call("GET", path`/v1/spaces/${space}/objects/${id}/editor/editor_blocks/markdown`);
  if (!content) return null;
  return h("article.card", content.length > RENDERED_CHARS ? h("p.typed", content) : await render([content], space));
}
