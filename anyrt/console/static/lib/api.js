// Requests and streams to the daemon that served this page.

import { dialog, field, h, released } from "./dom.js";

class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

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
    submit: ({ token }) => sessionStorage.setItem("token", token.trim()),
  }).finally(() => (asking = null));
  return asking;
}

const unreachable = (signal) => (error) => {
  throw signal?.aborted ? error : new ApiError(0, "The daemon cannot be reached.");
};

/** `body` is JSON, or a file to send as it is. Resolves with the response. */
export async function send(method, target, body, signal) {
  const [type, content] = body instanceof Blob ? ["application/octet-stream", body] : ["application/json", JSON.stringify(body)];
  for (;;) {
    const token = sessionStorage.getItem("token");
    const headers = { "content-type": type, ...(token && { authorization: `Bearer ${token}` }) };
    const response = await fetch(target, { method, headers, signal, body: content }).catch(unreachable(signal));
    if (response.ok) return response;
    if (response.status !== 401 || !response.headers.has("www-authenticate")) {
      const { error } = await response.json().catch(() => ({}));
      throw new ApiError(response.status, error?.message ?? error ?? response.statusText);
    }
    if (token === sessionStorage.getItem("token")) await askForToken();
  }
}

export async function call(method, target, body, signal) {
  const text = await (await send(method, target, body, signal)).text().catch(unreachable(signal));
  return text ? JSON.parse(text) : null;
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
  let drawn;
  async function refresh() {
    const data = await load();
    await released();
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
      if (event) await onFrame(event, JSON.parse(data));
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
