// Requests and streams to the daemon that served this page.

import { dialog, field, h, released } from "./dom.js";
import { parseReply } from "./json.js";

class ApiError extends Error {
  constructor(status, message) {
    super(sentence(message));
    this.status = status;
  }
}

/** The daemon's messages begin in lower case and have no full stop, so that they can be quoted. */
export const sentence = (message) =>
  String(message).replace(/^[a-z](?=[a-z]*,? )/, (letter) => letter.toUpperCase()).replace(/(?<=[\p{L}\p{N})])$/u, ".");

/** Whether the same request may succeed later. Status 0: no answer came. */
export const isOutage = (error) =>
  error instanceof ApiError && ([0, 401, 429].includes(error.status) || error.status >= 502);

/** A template tag that keeps each value inside one path segment. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

let asking = null;
function askForToken() {
  asking ??= dialog({
    title: "Enter the daemon's token",
    body: [
      h("p.muted", "The daemon runs as another user. Its token is the file ", h("code", "token"), " in its data folder."),
      field("Token", h("input", { name: "token", type: "password", required: true, pattern: "\\s*[!-~]+\\s*" })),
    ],
    action: "Connect",
    dismissable: false,
    async submit({ token }) {
      const { status } = await fetch("/home", { headers: { authorization: `Bearer ${token.trim()}` } }).catch(unreachable());
      if (status === 401) throw new Error("The daemon refused this token.");
      sessionStorage.setItem("token", token.trim());
    },
  }).finally(() => (asking = null));
  return asking;
}

const unreachable = (signal) => (error) => {
  throw signal?.aborted ? error : new ApiError(0, "The daemon cannot be reached.");
};

/** `body` is JSON, or a file to send as it is. Resolves with the response. */
export async function send(method, target, body, signal, key) {
  const [type, content] = body instanceof Blob ? ["application/octet-stream", body] : ["application/json", JSON.stringify(body)];
  for (;;) {
    const token = sessionStorage.getItem("token");
    const headers = { "content-type": type, ...(token && { authorization: `Bearer ${token}` }), ...(key && { "idempotency-key": key }) };
    const response = await fetch(target, { method, headers, signal, body: content }).catch(unreachable(signal));
    if (response.ok) return response;
    if (response.status !== 401 || !response.headers.has("www-authenticate")) {
      const { error } = await response.json().catch(() => ({}));
      throw new ApiError(response.status, error?.message ?? error ?? response.statusText);
    }
    if (token === sessionStorage.getItem("token")) await askForToken();
  }
}

export async function call(method, target, body, signal, key) {
  const text = await (await send(method, target, body, signal, key)).text().catch(unreachable(signal));
  return text ? parseReply(text) : null;
}

export const randomId = () => [...crypto.getRandomValues(new Uint32Array(3))].map((part) => part.toString(36)).join("");

/** Gives `post(target, body)`. If its reply is lost and the same is posted again, that takes effect once. */
export function postsOnce() {
  const unanswered = new Map();
  return async function post(target, body) {
    const request = JSON.stringify([target, body]);
    if (!unanswered.has(request)) unanswered.set(request, randomId());
    const reply = await call("POST", target, body, undefined, unanswered.get(request));
    unanswered.delete(request);
    return reply;
  };
}

export function pause(ms, signal) {
  const over = AbortSignal.any([AbortSignal.timeout(ms), ...(signal ? [signal] : [])]);
  return new Promise((resolve) => (over.aborted ? resolve() : over.addEventListener("abort", resolve)));
}

/** Repeat `work` while the tab is in view. An outage is left to the shell's banner. */
export async function every(ms, work, signal) {
  for (await pause(ms, signal); !signal?.aborted; await pause(ms, signal)) {
    if (document.hidden) continue;
    await work().catch((error) => {
      if (!isOutage(error)) throw error;
    });
  }
}

/**
 * Draw what `load` gives, and look again every `ms`. The same data is not drawn twice, which would drop
 * selections and tooltips. Resolves after the first drawing, with a function that looks again at once.
 */
export async function watch(ms, load, draw, signal) {
  let [drawn, asked, latest] = [undefined, 0, 0];
  async function refresh() {
    const turn = ++asked;
    const data = await load();
    await released();
    if (turn < latest) return; // a newer reply has overtaken it
    latest = turn;
    if (drawn !== (drawn = JSON.stringify(data))) draw(data);
  }
  await refresh();
  every(ms, refresh, signal);
  return refresh;
}

async function readFrames(response, onFrame) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const frames = (pending + value).split("\n\n");
    pending = frames.pop();
    for (const frame of frames) {
      const [, event, data] = /^event: (.*)\ndata: (.*)/s.exec(frame) ?? [];
      if (event) await onFrame(event, parseReply(data));
    }
  }
}

/**
 * Follow server-sent events until `signal` aborts, reconnecting as needed. `request()` gives
 * [target, body?] for each connection. A browser has six connections for all tabs of an origin,
 * so a tab that is out of view gives its own back.
 */
export async function stream(request, onFrame, signal) {
  for (let delay = 100; !signal.aborted; delay = Math.min(delay * 2, 2000)) {
    const connection = new AbortController();
    const open = AbortSignal.any([signal, connection.signal]);
    document.addEventListener("visibilitychange", () => connection.abort(), { signal: open });
    try {
      if (!document.hidden) {
        const [target, body] = request();
        await readFrames(await send(body ? "POST" : "GET", target, body, open), (event, data) => {
          delay = 100;
          return onFrame(event, data);
        });
      }
    } catch (error) {
      if (!open.aborted && !isOutage(error)) throw error;
    }
    await pause(delay, open);
    connection.abort();
  }
}
