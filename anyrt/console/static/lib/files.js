// Files: choosing those to send, and showing one that is stored.

import { call, path, send } from "./api.js";
import { button, fill, h, icon, toast } from "./dom.js";
import { amount } from "./format.js";

const LINK = /^any:\/\/f\/([\w.-]+)\/([\w.-]+)$/;
const MAX_FILES = 32;
const MAX_BYTES = 2 ** 31;
const PICTURE_BYTES = 20 * 2 ** 20;
const TABLE_BYTES = 4 * 2 ** 20;
const PICTURES = /^image\/(png|jpeg|gif|webp|avif|bmp|svg\+xml)$/;
const TABLES = /^text\/(csv|tab-separated-values)$|spreadsheetml\.sheet$/;
const CLIP = "M20 11l-8 8a5 5 0 0 1-7-7l8-8a3.4 3.4 0 0 1 5 5l-8 8a1.7 1.7 0 0 1-2.5-2.5L15 7";

export const isFile = (link) => LINK.test(link);

export function sizeOf(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(bytes || 1) / 3));
  return `${amount(Number((bytes / 1000 ** power).toPrecision(3)))} ${["bytes", "kB", "MB", "GB"][power]}`;
}

/** Takes the files that are picked, pasted, or dropped anywhere on the page. */
export function filePicker(space, chatId, signal) {
  const chosen = new Map(); // File -> its attachment, once it is stored
  const list = h("div.chosen");
  const input = h("input", { type: "file", multiple: true, hidden: true, onchange: () => (add(input.files), (input.value = "")) });

  function draw(sending) {
    const remove = (file) => button("×", () => (chosen.delete(file), draw()), { name: `Remove ${file.name}` });
    fill(list, [...chosen.keys()].map((file) => h("span.chip", file.name, " · ", file === sending ? "sending…" : [sizeOf(file.size), remove(file)])));
  }

  function add(files) {
    for (const file of files) {
      if (file.size > MAX_BYTES) toast(`${file.name} is over the limit of 2 GiB.`, "bad");
      else if (chosen.size === MAX_FILES) return draw(), toast(`A message takes at most ${MAX_FILES} files.`, "bad");
      else chosen.set(file, null);
    }
    draw();
  }

  async function store(file) {
    draw(file);
    // A folder, or a file that has changed since it was chosen, would look like a lost connection.
    await file.slice(0, 1).arrayBuffer().catch(() => Promise.reject(new Error(`${file.name} cannot be read as a file.`)));
    const row = await call("POST", path`/v1/spaces/${space}/objects/${chatId}/files?name=${file.name.toWellFormed()}`, file);
    return { type: row.mime.startsWith("image/") ? "image" : "file", link: `any://f/${space}/${row.fileId}` };
  }

  const hasFiles = (data) => data?.types.includes("Files");
  const dropping = (is) => document.body.classList.toggle("dropping", is);
  const on = (type, listener) => document.addEventListener(type, listener, { signal });
  on("dragover", (event) => hasFiles(event.dataTransfer) && (event.preventDefault(), dropping(true)));
  on("dragleave", () => dropping(false));
  on("drop", (event) => hasFiles(event.dataTransfer) && (event.preventDefault(), dropping(false), add(event.dataTransfer.files)));
  on("paste", (event) => {
    // Cells that are copied from a spreadsheet come as text and as a picture of it.
    const { files, types } = event.clipboardData;
    if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    add(files);
  });

  return {
    list,
    button: h("span", input, button(icon(CLIP), () => input.click(), { name: "Attach files" })),
    isEmpty: () => !chosen.size,
    /** Store them and call `post`. After a failure they stay chosen, and none is stored twice. */
    async send(post) {
      const files = [...chosen.keys()];
      try {
        for (const file of files) if (chosen.get(file) === null) chosen.set(file, await store(file));
        const kept = files.filter((file) => chosen.has(file)).map((file, index) => [`f${String(index).padStart(2, "0")}`, chosen.get(file)]);
        await post(kept.length ? Object.fromEntries(kept) : undefined);
        files.forEach((file) => chosen.delete(file));
      } finally {
        draw();
      }
    },
  };
}

/** A file's name and a link to download it. A picture or a table is shown once it is in view. */
export function fileCard(link) {
  const [, space, id] = LINK.exec(link);
  const address = path`/v1/spaces/${space}/files/${id}`;
  const element = h("figure.file", h("figcaption.muted", "A file"));
  call("GET", address).then(
    ({ name, mime, size }) => {
      const content = `${address}/content`;
      const saving = { href: content, download: name, onclick: (event) => downloadWithToken(event, content, name) };
      fill(element, h("figcaption", h("a", saving, name || "file"), h("span.muted", sizeOf(size))));
      if (PICTURES.test(mime) && size <= PICTURE_BYTES) onceInView(element, () => picture(content, name));
      if (TABLES.test(mime) && size <= TABLE_BYTES) onceInView(element, () => rows(link));
    },
    (error) => fill(element, h("figcaption.muted", error.status === 404 ? "This file was deleted." : error.message)),
  );
  return element;
}

function onceInView(element, preview) {
  const observer = new IntersectionObserver(async (entries) => {
    if (!entries.some(({ isIntersecting }) => isIntersecting)) return;
    observer.disconnect();
    element.prepend(await preview().catch((error) => h("p.muted", `No preview: ${error.message}`)));
  });
  observer.observe(element);
}

/** From a data: URL, which has no origin. A blob: URL of an SVG file would have the console's. */
async function picture(content, name) {
  const reader = new FileReader();
  reader.readAsDataURL(await (await send("GET", content)).blob());
  await new Promise((resolve) => (reader.onloadend = resolve));
  return h("img", { src: reader.result, alt: name });
}

/** A program reads the table, in the jail. A file never changes, so that is done once. */
async function rows(link) {
  let table = JSON.parse(sessionStorage.getItem(link));
  if (!table) {
    const body = { program: "agent:ui@v1", args: { method: "tablePreview", file: link }, limits: { timeoutS: 30 } };
    const { value, error } = await call("POST", "/run", body);
    if (!value?.ok) throw new Error(value?.error ?? error.message);
    table = value;
    await Promise.try(() => sessionStorage.setItem(link, JSON.stringify(table))).catch(() => {}); // it may be full
  }
  const more = table.total - table.rows.length;
  const line = (tag, cells) => h("tr", cells.map((text) => h(tag, text)));
  const shown = h("table", h("thead", line("th", table.columns)), h("tbody", table.rows.map((cells) => line("td", cells))));
  return h("div.rows", { tabindex: 0 }, shown, more > 0 && h("p.muted", `and ${amount(more)} more rows`));
}

/** A plain link cannot carry the token. */
async function downloadWithToken(event, content, name) {
  if (!sessionStorage.getItem("token")) return;
  event.preventDefault();
  const bytes = await (await send("GET", content)).blob();
  saveFile(bytes.slice(0, bytes.size, "application/octet-stream"), name);
}

export function saveFile(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
