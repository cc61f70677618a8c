// The files of a space or of one object, newest first.

import { call, path } from "../lib/api.js";
import { button, fill, h, table } from "../lib/dom.js";
import { sizeOf } from "../lib/files.js";
import { withQuery } from "../lib/places.js";

const PAGE = 50;

/** It is empty if there are none. */
export async function fileList(space, objectId, signal) {
  const element = h("section");
  async function load(limit) {
    const query = new URLSearchParams({ limit, ...(objectId && { objectId }) });
    const { files = [] } = await call("GET", `${path`/v1/spaces/${space}/files`}?${query}`, undefined, signal);
    const row = ({ fileId, name, mime, size }) => [h("a.name", { href: withQuery("data", { space, file: fileId }) }, name || "file"), h("span.muted", mime), sizeOf(size)];
    const more = files.length === limit && button("Show more files", () => load(limit * 2), { kind: "more", key: "more" });
    fill(element, files.length > 0 && [h("h2", "Files"), table(["Name", "Kind", "Size"], files.map(row)), more]);
  }
  await load(PAGE);
  return element;
}
