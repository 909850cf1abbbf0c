// One gang: what the scheduler says of it, and then what a dry run adds.

import { fill, h } from "./dom.js";
import { busy, byNode, card, failure, figures, gangLink, heading, listCard, muted, nodeLink, table, teamLabel, when } from "./parts.js";
import { get } from "./server.js";
import { counted, number, partsOf, sentence } from "./words.js";

export function open() {
  const checked = h("div");
  let checkedFor = null;

  async function check(name) {
    fill(checked, busy("Checking what would let it start…"));
    const again = h("button", { onclick: () => check(name) }, "Check again");
    const found = await get("explain", { name }).then(explanation, failure);
    fill(checked, found, h("p", {}, again));
  }

  return {
    load: (query) => get("gang", query),
    draw({ gang, waiting, running, placement, racks }) {
      const { kind, namespace, name } = partsOf(gang);
      const team = (waiting ?? running).team;
      const gist = waiting && String([waiting.cause, waiting.pods, waiting.reserved]);
      if (gist && gist !== checkedFor) check(gang);
      checkedFor = gist;
      return [
        heading(name, muted(`${kind} in ${namespace}`), team && teamLabel(team)),
        waiting && [outcome(waiting), checked],
        running && figures(
          ["Running", counted(running.pods, "pod"), `on ${counted(running.nodes, "node")}`],
          ["Started", when(running.start)],
          ["Ends", when(running.end)],
        ),
        running && card("Where it runs", byNode(placement, racks)),
      ];
    },
  };
}

const GROUNDS = { stated: "by stated run times", learned: "by learned run times", unknown: "a guess" };

/** Of a gang that waits, or that would. */
export function outcome(row) {
  const placed = Object.keys(row.placement).length > 0;
  const fits = placed && !row.victims.length;
  return [
    figures(
      ["Place in the queue", row.position ? number(row.position) : "–", counted(row.pods, "pod")],
      ["Expected start", when(row.start), row.reserved ? "room is reserved" : row.start && !placed && GROUNDS[row.basis]],
      !placed && ["Latest start", when(row.latestStart), row.latestStart && "nine times in ten"],
    ),
    card(fits ? "It fits" : "Why it waits",
      h("p.lead", {}, !fits && h("span.tag", {}, row.cause), sentence(row.message)),
      row.behind.length > 0 && h("div.gangs", {}, muted("It comes after"), row.behind.slice(0, 12).map(gangLink))),
    placed && card("Where it will run", byNode(row.placement)),
    listCard("Victims", row.victims),
  ];
}

function explanation({ explanation: found, planned, racks }) {
  const removed = found.removed.map(({ nodes, message }) => `${number(nodes)} ${nodes === 1 ? "has" : "have"} ${message}`);
  const plan = table([["Node", nodeLink], ["Rack", (node) => racks[node] || "–"]], planned);
  return h("div.columns", {},
    listCard("Remedies, each checked by matching", found.remedies),
    listCard("It needs", found.needs),
    listCard(`Of ${counted(found.nodes, "node")}`, removed),
    listCard("Nearest miss", found.nearestMiss ? [found.nearestMiss] : []),
    planned.length > 0 && card("Where it will run, as things stand", plan),
    listCard("Notes", found.notes));
}
