// Who waits, why and until when; and who runs.

import { amend, current } from "./address.js";
import { fill, h } from "./dom.js";
import { card, choice, empty, figures, gangLink, heading, muted, pager, search, table, teamLabel, when } from "./parts.js";
import { get } from "./server.js";
import { counted, number } from "./words.js";

export function open() {
  const [summary, team, namespace] = [h("div"), filter("team"), filter("namespace")];
  const states = choice("state", "Which gangs", [["", "Waiting"], ["running", "Running"]]);
  return {
    controls: [heading("Queue"), summary, h("div.controls", {}, states, search("Search gangs and causes"), team, namespace)],
    load: (query) => get("queue", query),
    draw(found, query) {
      fill(summary, totals(found), found.notes.map((note) => h("p.muted", {}, note)));
      offer(team, found.teams);
      offer(namespace, found.namespaces);
      const running = query.state === "running";
      if (found.rows.length) return [card("", table(columns(running, found.teams.length > 0), found.rows)), pager(found)];
      if (query.q || query.team || query.namespace) return empty("No gang matches", "Try other words, or clear the filters.");
      return running ? empty("Nothing runs", "Gangs appear here when they start.") : empty("Nothing waits", "Every gang has its room.");
    },
  };
}

const totals = ({ waiting, waitingPods, running, gpus, gpusUsed, nextStart }) =>
  figures(
    ["Waiting", counted(waiting, "gang"), counted(waitingPods, "pod")],
    ["Running", counted(running, "gang")],
    gpus > 0 && ["GPUs in use", `${Math.round((100 * gpusUsed) / gpus)} %`, `${number(gpusUsed)} of ${number(gpus)}`],
    ["Next start", when(nextStart, waiting ? "unknown" : "–")],
  );

const filter = (key) =>
  h("select", { name: key, "aria-label": `Filter by ${key}`, onchange: (event) => amend({ [key]: event.target.value }) });

/** The options are left alone while they are true, since replacing them closes an open menu. */
function offer(select, names) {
  const chosen = current().query[select.name] ?? "";
  const values = [...new Set(["", ...names, chosen])];
  if (String(values) !== String([...select.options].map((each) => each.value))) {
    fill(select, values.map((value) => h("option", { value }, value || `All ${select.name}s`)));
  }
  Object.assign(select, { value: chosen, hidden: values.length === 1 });
}

function columns(running, hasTeams) {
  const common = [
    ["Gang", (row) => gangLink(row.gang)],
    hasTeams && ["Team", (row) => teamLabel(row.team), "wide"],
    ["Pods", (row) => number(row.pods), "number wide"],
  ];
  if (running) {
    const nodes = ["Nodes", (row) => number(row.nodes), "number wide"];
    return [...common, nodes, ["Started", (row) => when(row.start)], ["Ends", (row) => when(row.end)]];
  }
  return [
    ["#", (row) => muted(row.position ? number(row.position) : "–"), "number"],
    ...common,
    ["Why it waits", (row) => h("div.why", {}, h("span.tag", {}, row.cause), h("span.wide", { title: row.message }, row.message))],
    ["Start", (row) => [when(row.start), row.reserved && h("small.reserved", {}, "reserved")]],
    ["Latest", (row) => when(row.latestStart, "–"), "wide"],
  ];
}
