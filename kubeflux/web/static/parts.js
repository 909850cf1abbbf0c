// Pieces that several views share.

import { amend, current, to } from "./address.js";
import { h } from "./dom.js";
import { absolute, number, partsOf, relative, seconds } from "./words.js";

const COLOURS = 8;
let teamNames = [];

export const setTeams = (names) => (teamNames = names);

export function colourOf(team) {
  const place = teamNames.indexOf(team);
  return place >= 0 ? `var(--team-${place % COLOURS})` : teamNames.length ? "var(--no-team)" : "var(--team-0)";
}

export const swatch = (colour) => h("i.swatch", { style: { background: colour } });
export const teamLabel = (team) => h("span.team", {}, swatch(colourOf(team)), team || "No team");
export const muted = (...children) => h("span.muted", {}, children);
export const nodeLink = (name) => h("a", { href: to("node", { name }) }, name);

export function gangLink(gang) {
  const { kind, namespace, name } = partsOf(gang);
  return h("span.gang", {}, h("a", { href: to("gang", { name: gang }) }, name), h("small", {}, `${kind} in ${namespace}`));
}

/** main.js keeps its words true as time passes. */
export const when = (moment, otherwise = "unknown") =>
  moment ? h("time", { datetime: moment, title: absolute(seconds(moment)) }, relative(moment)) : muted(otherwise);

export const heading = (title, ...rest) => h("div.heading", {}, h("h1", {}, title), rest);
export const card = (title, ...children) => h("section.card", {}, title && h("h2", {}, title), children);
export const listCard = (title, items) => items.length > 0 && card(title, h("ul", {}, items.map((each) => h("li", {}, each))));
export const empty = (title, ...advice) => h("div.empty", {}, h("h2", {}, title), h("p", {}, advice));
export const busy = (what) => h("p.busy", { role: "status" }, what);
export const failure = (error) => h("p.failure", { role: "alert" }, error.message);
export const legend = (entries) => h("p.legend", {}, entries.map((each) => h("span", {}, each)));

export const figures = (...entries) =>
  h("dl.figures", {}, entries.filter(Boolean).map(([name, value, note]) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, value, note && h("small", {}, note)))));

/** A column is [title, cell of a row, classes]. A narrow window drops those of the class `wide`. */
export function table(columns, rows) {
  const shown = columns.filter(Boolean);
  const cells = (row) => shown.map(([, cell, classes]) => h("td", { class: classes }, cell(row)));
  return h("table", {},
    h("thead", {}, h("tr", {}, shown.map(([title, , classes]) => h("th", { scope: "col", class: classes }, title)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, cells(row)))));
}

export function pager({ page, pages }) {
  const button = (title, target) =>
    h("button", { disabled: target < 0 || target >= pages, onclick: () => amend({ page: target }) }, title);
  return pages > 1 && h("div.pager", {}, button("Previous", page - 1), `Page ${page + 1} of ${number(pages)}`, button("Next", page + 1));
}

export const search = (label) =>
  h("input", {
    type: "search",
    placeholder: `${label}  ( / )`,
    "aria-label": label,
    value: current().query.q,
    oninput: (event) => amend({ q: event.target.value }),
  });

/** Radio buttons that set one key of the address. The first is the default. */
export function choice(key, label, options) {
  const chosen = options.find(([value]) => value === current().query[key]) ?? options[0];
  const radio = (value) =>
    h("input", { type: "radio", name: key, checked: value === chosen[0], onchange: () => amend({ [key]: value }) });
  return h("div.choice", { role: "radiogroup", "aria-label": label }, options.map(([value, title]) => h("label", {}, radio(value), title)));
}

export function byNode(placement, racks = {}) {
  const nodes = Map.groupBy(Object.keys(placement), (pod) => placement[pod]);
  return table(
    [
      ["Node", ([node]) => nodeLink(node)],
      Object.values(racks).some(Boolean) && ["Rack", ([node]) => racks[node]],
      ["Pods", ([, pods]) => pods.join(", ")],
    ],
    [...nodes],
  );
}
