// What is deployed, and where.

import { badge, empty, fill, h, header, searchBox } from "../lib/dom.js";
import { keepFilter } from "../lib/places.js";
import { programSpaces, programsIn } from "../lib/store.js";

export default async function show(root, { home, query }) {
  const places = await Promise.all(
    // One overlay that is still joining must not hide the others.
    programSpaces(home).map((place) => programsIn(place.space).then((programs) => ({ ...place, programs }), (error) => ({ ...place, programs: [], error }))),
  );
  if (places[0].error) throw places[0].error;
  const list = h("section.groups");
  const search = searchBox("Filter programs", () => (keepFilter(query, "q", search.value), draw()), { value: query.get("q") });

  function draw() {
    const words = search.value.trim().toLowerCase();
    fill(list, places.map((place) => section(place, words)));
  }

  draw();
  const scratchpad = h("a.button.primary", { href: "#/scratchpad" }, "Open the scratchpad");
  fill(root, header("Programs", "The agent's tools and jobs, and your own.", scratchpad), h("div.filters", search), list);
}

function section({ prefix, programs, error }, words) {
  const matching = programs.filter(({ spec, summary }) => `${spec} ${summary ?? ""}`.toLowerCase().includes(words));
  matching.sort((a, b) => Boolean(b.tool) - Boolean(a.tool));
  const tile = ({ spec, summary, tool }) =>
    h(
      "a.card.tile",
      { href: `#/programs/${encodeURIComponent(prefix + spec)}` },
      h("div", h("span.name.mono", prefix + spec), tool && badge("tool", "busy")),
      h("p.muted.clip", [summary]),
    );
  let content = h("div.tiles", matching.map(tile));
  if (error) content = empty("This overlay cannot be read", error.message);
  else if (!programs.length) {
    content = empty("No programs here yet", "Ask the agent to write one, or deploy a folder with ", h("code", "anyrt deploy"), ".");
  } else if (!matching.length) content = h("p.muted", "None matches.");
  return h("section", h("h2", prefix ? `Overlay “${prefix.slice(0, -1)}”` : "Agent space"), content);
}
