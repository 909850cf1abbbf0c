// Every node as a strip of its GPUs, rack by rack, so that room which no large pod can use stands out.

import { to } from "./address.js";
import { h } from "./dom.js";
import { card, choice, colourOf, empty, figures, heading, legend, pager, search, swatch, teamLabel } from "./parts.js";
import { get } from "./server.js";
import { counted, number } from "./words.js";

const NAMED_UP_TO = 200; // nodes on a page; more are drawn small
const MOST_CELLS = 16;

export function open() {
  const colours = choice("by", "Colour", [["", "By use"], ["team", "By team"]]);
  return {
    controls: [heading("Cluster"), h("div.controls", {}, colours, search("Search racks and nodes"))],
    load: ({ q = "", page = 0 }) => get("cluster", { q, page }),
    draw(found, query) {
      if (!found.nodes) return empty("The cluster has no nodes", "They appear here when they join.");
      const byTeam = query.by === "team";
      const nodes = found.racks.flatMap((rack) => rack.nodes);
      const teams = [...new Set(nodes.flatMap((node) => Object.keys(node.teams)))].sort();
      const used = byTeam ? teams.map(teamLabel) : [[swatch("var(--team-0)"), "full node"], [swatch("var(--partly)"), "partly used node"]];
      return [
        totals(found),
        legend([...used, [swatch("var(--free)"), "free"], [h("i.swatch.window"), "cordoned or not ready"]]),
        nodes.length
          ? h(nodes.length > NAMED_UP_TO ? "div.racks.dense" : "div.racks", {}, found.racks.map((each) => rack(each, byTeam)))
          : empty("No node matches", "Try other words."),
        pager(found),
      ];
    },
  };
}

const totals = ({ nodes, closed, gpus, gpusUsed, wholeFree, scattered, partlyUsed }) =>
  figures(
    ["Nodes", number(nodes), closed > 0 && `${number(closed)} closed`],
    ...(gpus ? [
      ["GPUs in use", number(gpusUsed), `of ${number(gpus)}`],
      ["Whole nodes free", number(wholeFree)],
      ["Scattered free GPUs", number(scattered), `on ${counted(partlyUsed, "partly used node")}`],
    ] : []),
  );

function rack({ name, nodes }, byTeam) {
  const withGpus = nodes.filter((node) => node.gpus);
  const free = withGpus.reduce((sum, node) => sum + (node.closed ? 0 : Math.max(node.size - usedOf(node), 0)), 0);
  const title = [name || "Nodes", withGpus.length > 0 && h("small", {}, `${counted(free, "GPU")} free`)];
  return card(title, h("div.nodes", {}, nodes.map((node) => strip(node, byTeam))));
}

const usedOf = (node) => Object.values(node.teams).reduce((sum, each) => sum + each, 0);

/** One gradient draws all of a node's GPUs, so that a thousand nodes stay quick. One with none shows its CPUs. */
function strip(node, byTeam) {
  const used = usedOf(node);
  const shares = byTeam
    ? Object.entries(node.teams).map(([team, amount]) => [colourOf(team), amount])
    : [[used < node.size ? "var(--partly)" : "var(--team-0)", used]];
  let reached = 0;
  const stops = shares.map(([colour, amount]) => `${colour} 0 ${(100 * (reached += amount)) / (node.size || 1)}%`);
  const style = {
    "--use": `linear-gradient(90deg, ${[...stops, "var(--free) 0 100%"].join()})`,
    "--cells": node.gpus && node.size <= MOST_CELLS ? node.size : 1,
  };
  const words = `${node.name}: ${number(used)} of ${counted(node.size, node.gpus ? "GPU" : "CPU")} in use${node.closed ? ", closed" : ""}`;
  const attributes = { href: to("node", { name: node.name }), title: words, "aria-label": words, style };
  return h(node.closed ? "a.node.closed" : "a.node", attributes, h("span", {}, node.name));
}
