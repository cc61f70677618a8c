// JSON whose numbers stay as they were written. A double would round a long id, and turn 2.0 into 2.

const PEOPLES = ["args", "value", "input", "output", "answer"]; // the fields of a reply that are only shown or sent back
const HAS_PEOPLES = new RegExp(`"(${PEOPLES.join("|")})":`);

/** A number that a double would change is an opaque value, which `JSON.stringify` writes as it was. */
export const parseExact = (text) =>
  JSON.parse(text, (_, value, { source }) => (typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value));

function graft(plain, exact) {
  for (const [key, value] of Object.entries(plain)) {
    if (PEOPLES.includes(key)) plain[key] = exact[key];
    else if (value && typeof value === "object") graft(value, exact[key]);
  }
  return plain;
}

/** The daemon's own numbers are doubles, to compute with. */
export const parseReply = (text) => (HAS_PEOPLES.test(text) ? graft(JSON.parse(text), parseExact(text)) : JSON.parse(text));

/** A control's text; blank is {}. */
export function parseTyped(label, text) {
  try {
    return parseExact(text.trim() || "{}");
  } catch (error) {
    const [, line, column] = /line (\d+) column (\d+)/.exec(error.message) ?? [];
    throw new Error(`${label} must be JSON, such as {"name": "Ada"}.${line ? ` Look at line ${line}, column ${column}.` : ""}`);
  }
}
