// A run's question, with the means to answer it. All that it shows comes from the daemon, as text.

import { call, path, pause } from "./api.js";
import { badge, button, fill, h } from "./dom.js";
import { ago, text as asText } from "./format.js";

export const LISTED = 100;
const UNARMED_MS = 600; // a new card may appear under a pointer that was aimed at something else

export const openQuestions = (signal, runId = "") =>
  call("GET", `/questions?${new URLSearchParams({ runId, limit: LISTED })}`, undefined, signal);

/** The card keeps its size once it is settled, so that a second click cannot land on another question. */
export function questionCard({ id, kind, runId, program, text, choices, askedAt, ...first }) {
  const target = path`/questions/${id}`;
  const mark = h("span.mark", { role: "status" });
  const problem = h("p.problem", { role: "alert" });
  const input = h("input", { "aria-label": "Your answer", placeholder: "Your answer", required: true });
  const buttons = choices?.map((choice) => button(choice, () => send(choice)));
  const controls = h("fieldset.actions", buttons ?? [input, h("button.primary", "Answer")]);

  let isNew = true;
  const arm = () => (controls.disabled = isNew || element.dataset.state !== "open");
  pause(UNARMED_MS).then(() => {
    isNew = false;
    arm();
  });

  function show({ state, answer }) {
    element.dataset.state = state;
    arm();
    fill(mark, badge(state, { open: "warn", answered: "good" }[state]));
    if (state !== "answered") return;
    input.value = asText(answer);
    buttons?.[choices.indexOf(answer)]?.classList.add("primary");
  }
  const refresh = async () => show(await call("GET", target));

  async function send(answer) {
    problem.textContent = "";
    try {
      show(await call("POST", target, { answer }));
      dispatchEvent(new Event("answered"));
    } catch (error) {
      problem.textContent = error.message;
      if (error.status === 409) await refresh();
    }
  }
  function onsubmit(event) {
    event.preventDefault();
    send(input.value);
  }

  const run = h("a.mono", { href: path`#/runs/${runId}` }, program);
  const asker = h("span.muted", kind === "ask" ? [run, " asked "] : [h("strong.host", `anyrt needs your decision (${kind})`), " for ", run, ", "], ago(askedAt));
  const element = h("form.question", { onsubmit, autocomplete: "off", "data-kind": kind }, h("header", asker, mark), h("p.asked", text), controls, problem);
  show(first);
  return { element, refresh };
}

/** `update` takes the open questions. Cards stay where they are, with what was typed into them. */
export function questionList() {
  const element = h("section.questions");
  const cards = new Map(); // of the open ones, by id
  function update(open) {
    for (const [id, card] of cards) {
      if (open.some((question) => question.id === id)) continue;
      cards.delete(id);
      card.refresh().catch(() => card.element.remove());
    }
    for (const question of open.filter(({ id }) => !cards.has(id))) {
      const card = questionCard(question);
      card.element.classList.add("card");
      cards.set(question.id, card);
      element.append(card.element);
    }
  }
  return { element, update };
}
