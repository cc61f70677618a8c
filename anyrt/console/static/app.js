// The shell: navigation, the daemon's presence, and the life of a page.
// A page is a module whose default export is `show(root, {home, args, query, signal})`. Whatever
// it starts must end when `signal` aborts.

import { call, every, isOutage, pause } from "./lib/api.js";
import { empty, fill, h, icon, toast } from "./lib/dom.js";
import { refreshTimes, setTimezone } from "./lib/format.js";
import { lastAddress, remember } from "./lib/places.js";
import { LISTED, openQuestions } from "./lib/questions.js";

// `item` is the page for an address that names one item, and `also` another page of the section.
const PAGES = [
  { name: "chat", title: "Chat", key: "c", icon: "M4 5h16v11H9l-5 4z" },
  { name: "questions", title: "Questions", key: "q", icon: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M9.5 9.5a2.5 2.5 0 1 1 3.5 2.3c-.7.4-1 .9-1 1.7m0 3v.1" },
  { name: "runs", title: "Runs", key: "r", item: "run", icon: "M3 12h4l3-8 4 16 3-8h4" },
  { name: "triggers", title: "Triggers", key: "t", icon: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18m0 4v5l3 2" },
  { name: "programs", title: "Programs", key: "p", item: "program", also: "scratchpad", icon: "m8 7-5 5 5 5m8-10 5 5-5 5m-2.5-13-3 16" },
  { name: "data", title: "Data", key: "b", item: "object", icon: "M4 5h16v14H4zm0 5h16M4 14.5h16M10 5v14" },
  { name: "memory", title: "Memory", key: "m", icon: "M6 3h12v18l-6-4-6 4z" },
  { name: "grants", title: "Grants", key: "a", icon: "M12 3 5 6v6c0 4 3 7 7 9 4-2 7-5 7-9V6zm-3 9 2 2 4-4" },
  { name: "devices", title: "Devices", key: "d", icon: "M3 5h18v11H3zm5 15h8m-4-4v4" },
  { name: "settings", title: "Settings", key: "s", icon: "M4 7h9m4 0h3M4 17h3m4 0h9M15 4v6M9 14v6" },
];
const ANSWER_MS = 3000; // a daemon that is frozen accepts connections, and never answers

const main = document.getElementById("page");
const questionCount = h("b.count");
let visit = new AbortController();
let home;

function showTitle() {
  const count = questionCount.textContent;
  document.title = `${count && `(${count}) `}${document.querySelector("#nav [aria-current] span").textContent} · anyrt`;
}

async function navigate() {
  visit.abort();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const { signal } = (visit = new AbortController());
  const [path, search] = location.hash.slice(2).split("?");
  const [name, ...args] = path.split("/");
  const section = PAGES.find((page) => page.name === name || page.also === name) ?? PAGES[0];
  const file = section.also === name ? name : (args.length && section.item) || section.name;
  for (const link of document.querySelectorAll("#nav a")) {
    link.ariaCurrent = link.dataset.page === section.name ? "page" : null;
    link.href = link.ariaCurrent && file === section.name ? `#/${section.name}` : lastAddress(link.dataset.page);
  }
  showTitle();
  while (!signal.aborted) {
    const attempt = new AbortController();
    const root = h(`div.page.${file}-page`, { "aria-busy": "true" });
    fill(main, root);
    try {
      const loading = import(`./pages/${file}.js`).catch(reloadWhenBack);
      home ??= await call("GET", "/home");
      setTimezone(home.timezone);
      await (await loading).default(root, {
        home,
        args: args.map(decodeURIComponent),
        query: new URLSearchParams(search),
        signal: AbortSignal.any([signal, attempt.signal]),
      });
      root.ariaBusy = "false";
      return;
    } catch (error) {
      attempt.abort();
      if (signal.aborted) return;
      fill(root, empty("This page could not be loaded", error.message));
      root.ariaBusy = "false";
      if (!isOutage(error)) return;
      await pause(1000, signal);
    }
  }
}

/** A browser may remember a module that failed to load until the document is loaded again. */
async function reloadWhenBack(error) {
  const answers = () => fetch("/").then(({ ok }) => ok, () => false); // a daemon that is starting refuses
  if (await answers()) throw new Error("Part of the console did not load. Reload the page.", { cause: error });
  do await pause(1000);
  while (!(await answers()));
  location.reload();
  throw new Error("The daemon is back.");
}

/** So that a page opens at once, and during an outage too. */
function preloadPages() {
  const files = PAGES.flatMap(({ name, item, also }) => [name, item, also]).filter(Boolean);
  for (const file of files) import(`./pages/${file}.js`).catch(() => {});
}

async function showPresence() {
  const status = await call("GET", "/status", undefined, AbortSignal.timeout(ANSWER_MS)).catch(() => null);
  // The daemon answers for itself while its store is down, and holds other requests to try them again.
  const stored = status && (await call("GET", "/v1/devices", undefined, AbortSignal.timeout(ANSWER_MS)).catch(() => null));
  const { state, role, line } = stored ? status.envelope.data : { state: "offline" };
  const words = { idle: role === "standby" ? "Standing by" : "Ready", working: "Working", offline: "Offline" };
  const banner = document.getElementById("offline");
  banner.hidden = Boolean(stored);
  banner.textContent = stored ? "" : `${status ? "The store does not answer" : "The daemon cannot be reached"}. Reconnecting…`;
  document.getElementById("dot").dataset.state = state;
  document.getElementById("presence").textContent = line || (words[state] ?? state);
}

async function countQuestions() {
  const open = await openQuestions(AbortSignal.timeout(ANSWER_MS)).catch(() => null);
  if (!open) return; // the banner tells of an outage
  questionCount.textContent = open.length < LISTED ? open.length || "" : `${LISTED - 1}+`;
  showTitle();
}

let leader = false; // `g` was the last key
function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.closest("input, textarea, select, dialog")) {
    if (event.key === "Escape" && !event.target.closest("dialog")) main.focus();
    return;
  }
  const page = leader && PAGES.find(({ key }) => key === event.key);
  const field = event.key === "/" && (main.querySelector(".composer textarea") ?? main.querySelector("input[type=search], textarea"));
  leader = event.key === "g";
  if (page || field) event.preventDefault();
  if (page) location.hash = lastAddress(page.name);
  else if (field) field.focus();
}

fill(
  document.getElementById("nav"),
  PAGES.map((page) =>
    h("a", { href: `#/${page.name}`, "data-page": page.name, title: `${page.title} (g ${page.key})` }, icon(page.icon), h("span", page.title), page.name === "questions" && questionCount),
  ),
);
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "system";
document.getElementById("skip").addEventListener("click", () => main.focus());
addEventListener("keydown", onKey);
addEventListener("hashchange", ({ oldURL }) => {
  remember(new URL(oldURL).hash);
  main.focus();
  navigate();
});
addEventListener("unhandledrejection", (event) => {
  if (event.reason.name === "AbortError") event.preventDefault(); // its page was left
  else toast(event.reason.message, "bad");
});
navigate().then(() => setTimeout(preloadPages, 500));
showPresence();
every(3000, showPresence);
countQuestions();
setInterval(countQuestions, 3000); // in a hidden tab too, whose title shows the count
addEventListener("answered", countQuestions);
setInterval(refreshTimes, 5000);
