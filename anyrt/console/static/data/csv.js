// Rows as a CSV file that a spreadsheet opens without running any of it.

const FORMULA = /^\s*[=+\-@＝＋－＠]|^[\t\r]/;

/** A cell as text. An instant is its ISO form, and any other object its JSON. */
export const cellText = (value) => (typeof value === "string" ? value : value === null || value === undefined ? "" : (value.$date ?? JSON.stringify(value)));

function quoted(value) {
  const text = String(cellText(value));
  const isNumber = typeof value === "number" || JSON.isRawJSON(value);
  const inert = !isNumber && FORMULA.test(text) ? `'${text}` : text;
  // Where the comma is the decimal mark, a semicolon would begin a new cell.
  return /[",;\t\r\n]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

/** With a byte order mark, without which Excel does not read UTF-8. */
export const toCsv = (rows) => new Blob(["\ufeff", ...rows.map((cells) => `${cells.map(quoted).join(",")}\r\n`)], { type: "text/csv" });
