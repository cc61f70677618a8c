// Building elements. Strings always become text nodes, never markup.

const SVG_TAGS = ["svg", "path"];
const isAttributes = (value) => value?.constructor === Object;
const nodes = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/**
 * h("a.chip", {href, onclick}?, ...children). Falsy children and attributes are left out.
 * A stored value that could be an object goes through `text` first, or it would be read as attributes.
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.includes(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(isAttributes(rest[0]) ? rest.shift() : {})) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value || value === 0 || value === "") element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(rest));
  return element;
}

export const icon = (outline) => h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: outline }));

const focusKey = (scope, key) => key && scope.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });

/** Replace the children. Focus stays on the control with the same `data-key`. */
export function fill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...nodes(children));
  focusKey(element, key);
}

let press = null;
addEventListener("pointerdown", () => (press ??= Promise.withResolvers()));
for (const type of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
  addEventListener(type, () => {
    if (press) setTimeout(press.resolve, 100); // after the click that follows
    press = null;
  });
}

// A double click is one press. Its second half could land on what the first has put there.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && (event.preventDefault(), event.stopPropagation()), true);

/** Await this before redrawing unasked: a click is lost if its target is replaced under it. */
export const released = () => press?.promise;

export const header = (title, lead, ...actions) =>
  h("header.head", h("div", h("h1", title), lead && h("p.muted", lead)), h("div.actions", actions));

export const empty = (title, ...advice) => h("div.empty", h("h2", title), h("p.muted", advice));

export const badge = (text, tone = "plain") => h("span.badge", { "data-tone": tone }, text);

export const field = (label, control, hint) =>
  h("div.field", h("label", h("span", label), control), hint && h("small.muted", hint));

export const checkbox = (name, label, attributes) => h("label.check", h("input", { type: "checkbox", name, ...attributes }), label);

export const searchBox = (label, oninput, attributes) =>
  h("input", { type: "search", placeholder: label, "aria-label": label, oninput, ...attributes });

export const select = (attributes, options, chosen) =>
  h("select", attributes, Object.entries(options).map(([value, text]) => h("option", { value, selected: value === chosen }, text)));

export const facts = (pairs) =>
  h("dl.facts", Object.entries(pairs).map(([name, value]) => (value || value === 0) && h("div", h("dt", name), h("dd", value))));

/** A table that becomes a list of cards on a phone. A heading of "" holds buttons. */
export function table(headings, rows) {
  const cell = (content, column) => h("td", { "data-label": headings[column] }, content);
  const head = h("tr", headings.map((heading) => h("th", { scope: "col" }, heading || h("span.unseen", "Actions"))));
  return h("table.table", h("thead", head), h("tbody", rows.map((row) => h("tr", row.map(cell)))));
}

/** Do `work`, unless `element` is still busy with the last. */
async function whileBusy(element, work) {
  if (element.ariaBusy === "true") return;
  element.ariaBusy = "true";
  try {
    await work();
  } finally {
    element.ariaBusy = null;
  }
}

export const button = (label, work, { kind = "plain", key, name } = {}) =>
  h(`button.${kind}`, { type: "button", onclick: (event) => whileBusy(event.currentTarget, work), "data-key": key, "aria-label": name }, label);

/** A form whose failure is shown in it. `submit` gets the named controls' values. */
export function form(submit, body, ...actions) {
  const problem = h("p.problem", { role: "alert" });
  function onsubmit(event) {
    event.preventDefault();
    problem.textContent = "";
    whileBusy(element, () => submit(Object.fromEntries(new FormData(element)))).catch((error) => (problem.textContent = error.message));
  }
  const element = h("form.form", { onsubmit, autocomplete: "off" }, body, problem, h("div.actions", actions));
  return element;
}

/** A modal form. Resolves when it closes. */
export async function dialog({ title, body, action, submit, kind = "primary", dismissable = true, cancel = dismissable }) {
  const content = form(
    async (values) => {
      await submit(values);
      element.close();
    },
    body,
    cancel && button("Cancel", () => element.close()),
    h(`button.${kind}`, action),
  );
  const oncancel = (event) => dismissable || event.preventDefault();
  const element = h("dialog", { "aria-label": title, oncancel }, h("h2", title), content);
  const opener = document.activeElement.dataset.key; // it may be redrawn meanwhile
  document.body.append(element);
  element.showModal();
  await new Promise((resolve) => element.addEventListener("close", resolve));
  element.remove();
  focusKey(document, opener);
}

export const confirmDelete = (title, warning, submit) =>
  dialog({ title, body: h("p", warning), action: "Delete", kind: "danger", submit });

export function toast(text, tone = "good") {
  const element = h("div.toast", { "data-tone": tone }, text);
  const modal = tone === "bad" && document.querySelector("dialog[open]"); // which would hide it
  (modal || document.getElementById("toasts")).append(element);
  setTimeout(() => element.remove(), tone === "good" ? 3000 : 10_000);
}

/** Call `work` once typing has paused. */
export function debounced(work) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(work, 150);
  };
}
