// The store's wire, which the control port passes through.

import { call, path } from "./api.js";

export const RESPONDER = "internal:chat-watch"; // the program of the trigger that answers the chat

export async function findType(space, xKey) {
  const { types = [] } = await call("GET", path`/v1/spaces/${space}/types?includeHidden=true`);
  return types.find((type) => type.xKey === xKey)?.id;
}

export async function findCollection(space, type, key) {
  const { datasets = [] } = await call("GET", path`/v1/spaces/${space}/types/${type}/datasets`);
  return datasets.find((dataset) => dataset.key === key)?.collection;
}

/** The records of one dataset; `address` is {objectId, dataset}. A refused write throws. */
export function records(space, address) {
  const post = (route, body) => call("POST", path`/v1/spaces/${space}/` + route, { ...address, ...body });
  async function write(route, body) {
    const [refusal] = (await post(route, body)).rejections ?? [];
    if (refusal) throw new Error(refusal.reason);
  }
  return {
    query: async (query) => (await post("query", query)).records ?? [],
    set: (id, value) => write("modify", { records: [{ id, ops: [{ type: "$set", path: "", value }] }] }),
    delete: (id) => write("delete-records", { recordIds: [id] }),
  };
}

/** The programs of a space, by spec: {spec, summary, tool, modifiedAt, source()}. The source is {code, modules?}. */
export async function programsIn(space) {
  const type = await findType(space, "program");
  if (!type) return [];
  const [{ properties = [] }, { records: rows = [] }] = await Promise.all([
    call("GET", path`/v1/spaces/${space}/types/${type}/properties`),
    call("POST", path`/v1/spaces/${space}/objects/query`, { filter: { "any.type": type }, sort: ["createdAt", "id"] }),
  ]);
  const programs = rows.map((row) => {
    const value = (xKey) => row[type]?.[properties.find((property) => property.xKey === xKey)?.id];
    async function source() {
      const address = { objectId: row.id, dataset: await findCollection(space, type, "program_source") };
      return (await records(space, address).query({ filter: { id: "main" } }))[0] ?? {};
    }
    const spec = `${value("name")}@${value("version")}`;
    return { spec, summary: value("summary"), tool: value("any_tool"), modifiedAt: row.modifiedAt, source };
  });
  return programs.sort((a, b) => (a.spec < b.spec ? -1 : Number(a.spec > b.spec)));
}

/** Where programs are deployed: [{prefix, space}], the agent space first. */
export const programSpaces = (home) => [
  { prefix: "", space: home.space },
  ...Object.entries(home.overlays)
    .filter(([, space]) => space !== home.space)
    .map(([alias, space]) => ({ prefix: `${alias}:`, space })),
];

/** A filter's test for text that has `word`, in any case. RE2 takes an escape only before ASCII punctuation. */
export const containing = (word) => ({ $regex: word.replace(/[!-/:-@[-`{-~]/g, "\\$&"), $options: "i" });

/** The properties of a type, as the columns of a table of its objects. */
export async function propertyColumns(space, type) {
  if (["page", "__type__", undefined].includes(type)) return [];
  const { properties = [] } = await call("GET", path`/v1/spaces/${space}/types/${type}/properties`);
  return properties.map(({ id, name, xKey }) => ({ title: name || xKey, path: [type, id] }));
}
