// What runs are waiting for a person to answer.

import { watch } from "../lib/api.js";
import { empty, fill, h, header } from "../lib/dom.js";
import { LISTED, openQuestions, questionList } from "../lib/questions.js";

export default async function show(root, { signal }) {
  const list = questionList();
  const none = empty("No question is open", "When a program calls ", h("code", "runs.ask"), ", its question waits for you here.");
  const more = h("p.aside", `These are the oldest ${LISTED}. More will follow as you answer.`);
  function draw(open) {
    list.update(open);
    none.hidden = open.length > 0;
    more.hidden = open.length < LISTED;
  }
  await watch(1000, () => openQuestions(signal), draw, signal);
  fill(root, header("Questions", "Each run waits until you answer. The oldest is first."), list.element, none, more);
}
