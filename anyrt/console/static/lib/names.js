// Names that tell devices, and triggers, apart.

import { call, path } from "./api.js";
import { h } from "./dom.js";
import { text } from "./format.js";

/** Gives each item's name, with the end of its id where another has the same. */
export function namer(items, idOf) {
  const named = Map.groupBy(items, ({ name }) => text(name ?? ""));
  return (item) => {
    const name = text(item.name ?? "");
    return name && named.get(name).length === 1 ? name : `${name || "Unnamed"} (${idOf(item).length > 12 ? idOf(item).slice(-6) : idOf(item)})`;
  };
}

export const deviceNamer = (devices) => namer(devices, ({ peerId }) => peerId);

const triggerNames = new Map();

/** It shows the id until the name is known, and for a trigger that has been deleted. */
export function triggerName(id) {
  const element = h("span", { title: id }, triggerNames.get(id) ?? id);
  const show = ({ name }) => triggerNames.set(id, (element.textContent = text(name)));
  call("GET", path`/triggers/${id}`).then(show, () => {});
  return element;
}
