// The daemons that share this store, and which of them is active.

import { call, watch } from "../lib/api.js";
import { badge, button, empty, fill, h, header, table, toast } from "../lib/dom.js";
import { text } from "../lib/format.js";
import { deviceNamer } from "../lib/names.js";

export default async function show(root, { signal }) {
  async function takeOver() {
    await call("POST", "/election/activate");
    toast("This device is now active.");
    await refresh();
  }

  async function load() {
    const { devices, envelope } = await call("GET", "/status", undefined, signal);
    return { devices, standby: envelope.data.role !== "active" };
  }

  function draw({ devices, standby }) {
    const nameOf = deviceNamer(devices);
    const row = ({ peerId, name, os, version, self, active, online }) => [
      [h("span.name", nameOf({ name, peerId })), " ", self && badge("this one"), h("small.muted.mono", peerId)],
      active ? badge("active", "busy") : badge("standby"),
      online ? badge("online", "good") : badge("offline", "warn"),
      text(os),
      text(version),
    ];
    fill(
      root,
      header(
        "Devices",
        "The active device answers the chat and fires the triggers that are not pinned. If it stops, a standby takes over.",
        standby && button("Make this device active", takeOver, { kind: "primary", key: "activate" }),
      ),
      devices.length > 0 && table(["Device", "Role", "State", "System", "Version"], devices.map(row)),
      devices.length < 2
        ? empty("There is no standby", "For one, run ", h("code", "anyrt serve"), " elsewhere with the same ", h("code", "store.url"), " or ", h("code", "addr"), ".")
        : !standby && h("p.muted", "To hand over, open the other device's console, or run ", h("code", "anyrt activate"), " there."),
    );
  }

  const refresh = await watch(2000, load, draw, signal);
}
