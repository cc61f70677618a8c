// Why a trigger needs a person's attention.

const counted = (count, thing) => `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;
const seenKey = ({ id }) => `missed ${id}`;

export const isBroken = ({ lastStatus }) => ["invalid_spec", "unsupported_source"].includes(lastStatus);

export const isStranded = ({ enabled, pinned, owner }, devices) => enabled && pinned && !devices.some(({ peerId, online }) => peerId === owner && online);

/** The count of missed slots only grows, so the browser notes how many the person has seen. */
export const newlyMissed = (trigger) => (trigger.builtIn ? 0 : trigger.missedSlots - localStorage.getItem(seenKey(trigger)));
export const dismissMissed = async (trigger) => localStorage.setItem(seenKey(trigger), trigger.missedSlots);

/** Sentences; none for a trigger that is well. */
export function troubles(trigger, devices) {
  const { enabled, lastStatus, failedEvents, consecutiveFailures } = trigger;
  return [
    isStranded(trigger, devices) && "It cannot fire, since the device that it is pinned to is offline.",
    !enabled && lastStatus === "auto_disabled" && `It was switched off after ${counted(consecutiveFailures, "failure")} in a row.`,
    enabled && isBroken(trigger) && "It cannot fire until its definition is mended.",
    enabled && newlyMissed(trigger) > 0 && `It missed ${counted(newlyMissed(trigger), "due time")}.`,
    failedEvents > 0 && `${counted(failedEvents, "event")} failed.`,
  ].filter(Boolean);
}
