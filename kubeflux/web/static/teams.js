// What each team is promised, has and has borrowed, and its GPU-hours over time.

import { to } from "./address.js";
import { h } from "./dom.js";
import { card, choice, colourOf, empty, heading, legend, listCard, muted, swatch, table, teamLabel } from "./parts.js";
import { get } from "./server.js";
import { absolute, counted, number } from "./words.js";

export function open() {
  const period = choice("days", "Period", [["", "7 days"], ["1", "24 hours"], ["30", "30 days"]]);
  return {
    controls: heading("Teams"),
    load: ({ days }) => get("teams", { days: days || 7 }),
    draw({ teams, usage }) {
      if (!teams.length) return empty("The cluster has no Team", "All work shares it by priority and age.");
      return [
        legend([[swatch("var(--team-0)"), "within quota"], [swatch("var(--partly)"), "borrowed"], [swatch("var(--free)"), "unused quota, which others may borrow"]]),
        card("", table(COLUMNS, teams)),
        listCard("Mistakes", teams.flatMap((team) => team.mistakes.map((each) => `${team.name}: ${each}.`))),
        card(["GPU-hours", period], usage.absence ? h("p.muted", {}, usage.absence) : chart(usage)),
      ];
    },
  };
}

const COLUMNS = [
  ["Team", (team) => h("span.nested", { style: { "--depth": Math.min(team.depth, 6) } }, teamLabel(team.name))],
  ["Weight", (team) => (team.name ? String(team.weight) : "–"), "number wide"],
  ["Use against quota", (team) => (team.shares.length ? team.shares.map(share) : muted("nothing")), "grow"],
  ["Waiting", (team) => (team.waiting ? h("a", { href: to("queue", { team: team.name }) }, counted(team.waiting, "gang")) : muted("–")), "number"],
];

function share({ resource, used, quota, limit, borrowed, within, beyond }) {
  const notes = [quota ? `${used} of ${quota}` : used, borrowed && `${borrowed} borrowed`, limit && `limit ${limit}`];
  const part = (kind, width) => h(kind, { style: { width: `${100 * width}%` } });
  return h("div.share", {},
    h("div.meter", {}, part("i", within), part("i.borrowed", beyond)),
    h("span", {}, notes.filter(Boolean).join(", "), " ", muted(resource)));
}

function chart({ moments, series }) {
  const teams = Object.keys(series).sort();
  const sum = (values) => values.reduce((a, b) => a + b, 0);
  const totals = moments.slice(1).map((_, step) => sum(teams.map((team) => series[team][step])));
  const top = Math.max(...totals);
  if (!top) return h("p.muted", {}, "No GPU was used in this period.");
  const column = (_, step) =>
    h("div", {}, teams.map((team) =>
      h("i", {
        title: `${team || "No team"}: ${number(series[team][step])} GPU-hours from ${absolute(moments[step])}`,
        style: { height: `${(100 * series[team][step]) / top}%`, background: colourOf(team) },
      })));
  return [
    h("small", {}, `At most ${number(top)} in ${counted((moments[1] - moments[0]) / 3600, "hour")}`),
    h("div.chart", { role: "img", "aria-label": "GPU-hours over time. Each team's total follows." }, totals.map(column)),
    h("div.ends", {}, h("small", {}, absolute(moments[0])), h("small", {}, "now")),
    legend(teams.map((team) => [teamLabel(team), muted(number(sum(series[team])))])),
  ];
}
