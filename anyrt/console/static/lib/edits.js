// Saving a form whose record may have changed elsewhere since it was opened.

const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

/**
 * Gives `changes(before, entered)`, which resolves with the fields that the person has changed. It
 * refuses once if one of those has changed in the record too. `labels` has their names in the form.
 */
export function editing(record, reread, labels) {
  let seen = record;
  return async function changes(before, entered) {
    const changed = Object.keys(entered).filter((key) => !same(entered[key], before[key]));
    const [earlier, now] = [seen, await reread()];
    if (!now) throw new Error("This was deleted while you were editing it.");
    seen = now;
    const clashes = changed.filter((key) => !same(now[key], earlier[key]) && !same(now[key], entered[key]));
    const told = clashes.map((key) => `${labels[key]} is now ${JSON.stringify(now[key]).slice(0, 200)}.`);
    if (told.length) throw new Error(`This was changed elsewhere. ${told.join(" ")} Save again to replace that.`);
    return Object.fromEntries(changed.map((key) => [key, entered[key]]));
  };
}
