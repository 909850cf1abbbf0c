// One node: its resources, zones, devices and pods.

import { to } from "./address.js";
import { h } from "./dom.js";
import { card, gangLink, heading, listCard, muted, table, teamLabel, when } from "./parts.js";
import { get } from "./server.js";

export const open = () => ({ load: (query) => get("node", query), draw });

const amounts = (rows) =>
  table(
    [
      ["Resource", (row) => row.name],
      ["In use", (row) => `${row.used} of ${row.total}`, "number"],
      ["", (row) => h("div.meter", {}, h("i", { style: { width: `${Math.min(100 * row.share, 100)}%` } }))],
    ],
    rows,
  );

function draw({ name, rack, resources, zones, devices, pods, taints, labels }) {
  const podColumns = [
    ["Pod", (pod) => pod.name],
    ["Gang", (pod) => gangLink(pod.gang)],
    pods.some((pod) => pod.team) && ["Team", (pod) => teamLabel(pod.team), "wide"],
    ["GPUs", (pod) => String(pod.gpus), "number"],
    ["Ends", (pod) => when(pod.end), "wide"],
  ];
  const deviceColumns = [
    ["Device", (each) => each.name],
    ["Driver", (each) => each.driver, "wide"],
    ["Used by", (each) => each.users.join(", ") || muted("nobody")],
  ];
  return [
    heading(name, rack && muted(`in ${rack}`), h("a.button", { href: to("whatif", { drain: name }) }, "What if it were drained?")),
    h("div.columns", {}, card("Resources", amounts(resources)), zones.map((zone) => card([`Zone ${zone.name}`, h("small", {}, "as last exported")], amounts(zone.resources)))),
    devices.length > 0 && card("Devices", table(deviceColumns, devices)),
    card("Pods", pods.length ? table(podColumns, pods) : h("p.muted", {}, "No pod runs here.")),
    h("div.columns", {}, listCard("Taints", taints), listCard("Labels", labels)),
  ];
}
