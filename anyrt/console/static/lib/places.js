// Addresses within the console.

import { path } from "./api.js";
import { h } from "./dom.js";

const left = new Map(); // a list's name -> its address when it was last left, with its filters

export function remember(hash) {
  const [, name, isItem] = /^#\/(\w+)(\/)?/.exec(hash) ?? [];
  if (name === "chat" || !isItem) left.set(name, hash);
}

export const lastAddress = (name) => left.get(name) ?? `#/${name}`;

export const backLink = (name, title) => h("a.back", { href: lastAddress(name) }, `← ${title}`);

export const withQuery = (name, values) => `#/${name}?${new URLSearchParams(values)}`;

/** Put a filter in the address, where Back and a reload find it. */
export function keepFilter(query, name, value) {
  if (value) query.set(name, value);
  else query.delete(name);
  history.replaceState(null, "", `${location.hash.split("?")[0]}?${query}`);
}

/** The page that shows what an `any://` link names, if there is one. */
export function addressOf(link, homeSpace) {
  const parts = /^any:\/\/([\w.:/-]+)/.exec(link)?.[1].split("/");
  if (!parts) return null;
  if (parts[0].length > 4) parts.unshift("o", ...(parts.length === 1 ? [homeSpace] : []));
  const [kind, space, id, dataset, record] = parts;
  if (kind === "s" && space) return withQuery("data", { space });
  if (!id) return null;
  if (kind === "f") return withQuery("data", { space, file: id });
  if (id.startsWith("run_")) return path`#/runs/${id}`;
  const within = kind === "o" && record ? `?${new URLSearchParams({ dataset, record })}` : "";
  return ["o", "p"].includes(kind) ? path`#/data/${space}/${id}` + within : null;
}
