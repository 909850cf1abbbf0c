// Time runs across. Each rack has a lane for every gang on it, and the queue's forecasts come first.

import { amend, current, to } from "./address.js";
import { h } from "./dom.js";
import { colourOf, empty, heading, legend, muted, pager, search, swatch } from "./parts.js";
import { get, now } from "./server.js";
import { absolute, counted, partsOf, seconds, span } from "./words.js";

const STEPS = [10, 30, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400, 365 * 86400];
const [SHORTEST, LONGEST] = [60, 3650 * 86400];
const LETTER_PX = 7;
const PAST = 0.12; // of the width, unless the user has moved it

export function open() {
  let length = 3600;
  const plan = { gangs: "", racks: {}, asking: false };
  const zoom = (factor) => amend({ page: current().query.page, span: Math.round(length * factor) });
  const move = (share) => {
    const { page, shift } = current().query;
    amend({ page, span: Math.round(length), shift: Math.round((Number(shift) || 0) + share * length) });
  };
  const button = (text, label, onclick) => h("button", { "aria-label": label, title: label, onclick }, text);

  /** Pods do not say where their room is reserved, so a dry run is asked whenever the reservations change. */
  async function locate(reserved) {
    const gangs = String(reserved.map((row) => row.gang));
    if (!gangs || gangs === plan.gangs || plan.asking) return;
    Object.assign(plan, { gangs, asking: true });
    plan.racks = await get("plan").catch(() => ({})); // without it, reservations still show in the queue's lanes
    plan.asking = false;
    dispatchEvent(new Event("amended"));
  }

  return {
    controls: [
      heading("Timeline"),
      h("div.controls", {},
        search("Search racks and gangs"),
        button("←", "Earlier", () => move(-0.25)),
        button("−", "Zoom out", () => zoom(2)),
        button("+", "Zoom in", () => zoom(0.5)),
        button("→", "Later", () => move(0.25)),
        button("Fit", "Fit", () => amend({ span: "", shift: "" }))),
    ],
    async load({ q = "", page = 0 }) {
      const found = await get("timeline", { q, page });
      locate(found.reserved);
      return { ...found, planned: plan.racks, drawnAt: [Math.floor(now() / 5), innerWidth] }; // each moves the bars
    },
    draw(found, query) {
      if (!found.waiting.length && !found.racks.length) {
        return query.q ? empty("Nothing matches", "Try other words.") : empty("Nothing runs or waits", "Work appears here as it comes.");
      }
      length = Math.min(Math.max(Number(query.span) || fitting(found), SHORTEST), LONGEST);
      const shift = Math.min(Math.max(Number(query.shift) || 0, -LONGEST), LONGEST); // far enough out, ticks would never advance
      const first = now() - PAST * length + shift;
      const x = (at) => (100 * (at - first)) / length;
      return [
        legend([
          [swatch(colourOf(found.racks.flatMap((rack) => rack.running)[0]?.team)), "running, in its team's colour"],
          ...["reserved", "expected", "range", "window"].map((kind) => [h(`i.swatch.${kind}`), KINDS[kind]]),
        ]),
        h("div.card.timeline", { style: { "--now": `${x(now())}%` } },
          axis(first, length, x),
          found.waiting.length > 0 && band("Queue", found.moreWaiting, found.waiting.map((row) => forecast(row, x))),
          found.racks.map((rack) => rackBand(rack, found, x))),
        pager(found),
      ];
    },
  };
}

const KINDS = { reserved: "reserved", expected: "expected", range: "range of the start", window: "window" };

function fitting({ waiting, racks }) {
  const bars = [...waiting, ...racks.flatMap((rack) => [...rack.running, ...rack.windows])];
  const ahead = bars.map((each) => seconds(each.end ?? each.start) - now()).filter((each) => each > 0).sort((a, b) => a - b);
  return (1.1 * (ahead[Math.floor(0.9 * ahead.length)] ?? 3600)) / (1 - PAST); // a few long runs may leave the frame
}

function axis(first, length, x) {
  const step = STEPS.find((each) => length / each <= (innerWidth < 720 ? 4 : 10)) ?? length / 4;
  const ticks = [];
  for (let offset = Math.ceil((first - now()) / step) * step; x(now() + offset) < 97; offset += step) {
    const words = offset ? `${offset > 0 ? "+" : "−"}${span(offset)}` : "now";
    ticks.push(h("span", { style: { left: `${x(now() + offset)}%` }, title: absolute(now() + offset) }, words));
  }
  return h("div.band.axis", {}, h("span"), h("div.lanes", {}, ticks));
}

const band = (title, more, lanes) =>
  h("section.band", {}, h("h2", {}, title, more > 0 && h("small", {}, `and ${counted(more, "more gang")}`)), h("div.lanes", {}, lanes));

/** Null if it is out of the frame. With no end, it fades out at the frame's edge. A long label stands beside it. */
function bar(kind, start, end, x, attributes = {}, label = "") {
  const [left, right] = [Math.max(x(start), 0), end === null ? 100 : Math.min(x(end), 100)];
  const style = { left: `${left}%`, width: `${right - left}%`, ...attributes.style };
  const tag = `${attributes.href ? "a" : "span"}.bar.${kind}${end === null ? ".endless" : ""}`;
  const letters = (share) => ((share / 100) * (Math.min(innerWidth, 1280) * 0.85 - 60)) / LETTER_PX - 2;
  const roomiest = Math.max(right - left, 100 - right, left);
  const inside = letters(right - left) >= label.length || roomiest === right - left;
  const place = inside ? "span" : letters(100 - right) >= label.length || roomiest > left ? "span.after" : "span.before";
  return right >= left ? h(tag, { ...attributes, style }, label && h(place, {}, label)) : null;
}

function gangBar(kind, row, x) {
  const [start, end] = [seconds(row.start), row.end ? Math.max(seconds(row.end), now()) : null];
  const title = `${row.gang}: ${counted(row.pods, "pod")}, from ${absolute(start)} to ${end ? absolute(end) : "an unknown end"}`;
  const attributes = { href: to("gang", { name: row.gang }), title, style: { "--colour": colourOf(row.team) } };
  return bar(kind, start, end, x, attributes, partsOf(row.gang).name);
}

function forecast(row, x) {
  const aside = (words) => h("a.aside", { href: to("gang", { name: row.gang }) }, `${partsOf(row.gang).name}: ${words}`);
  if (!row.start) return h("div.lane", {}, aside("start unknown"));
  const latest = seconds(row.latestStart);
  return h("div.lane", {},
    gangBar(row.reserved ? "reserved" : "expected", row, x) ?? aside(absolute(seconds(row.start))),
    latest && bar("range", seconds(row.start), latest, x, { title: `Nine times in ten by ${absolute(latest)}` }));
}

function rackBand(rack, { reserved, planned }, x) {
  const windows = rack.windows.map((each) =>
    bar("window", seconds(each.start), seconds(each.end), x, { title: `${each.name}: ${absolute(seconds(each.start))}` },
      `${each.name}, ${counted(each.nodes, "node")}`));
  const coming = reserved.filter((row) => row.start && planned[row.gang]?.includes(rack.name));
  const bars = [...rack.running.map((row) => gangBar("running", row, x)), ...coming.map((row) => gangBar("reserved", row, x)), ...windows];
  const lanes = bars.filter(Boolean).map((each) => h("div.lane", {}, each));
  const title = rack.name ? h("a", { href: to("timeline", { q: rack.name }) }, rack.name) : "Nodes";
  return band(title, rack.more, lanes.length ? lanes : h("div.lane", {}, h("span.aside", {}, muted("idle"))));
}
