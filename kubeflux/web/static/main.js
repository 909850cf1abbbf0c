// Shows the view that the address names, and keeps it true.
//
// A view is a module with `open()`, which returns the `controls` that stay while it is open, and, if it follows the
// cluster, `load(query)` and `draw(answer, query)`.

import { current } from "./address.js";
import * as cluster from "./cluster.js";
import { fill, h } from "./dom.js";
import * as gang from "./gang.js";
import * as node from "./node.js";
import { busy, empty, failure, setTeams } from "./parts.js";
import * as queue from "./queue.js";
import { about } from "./server.js";
import * as teams from "./teams.js";
import * as timeline from "./timeline.js";
import * as whatif from "./whatif.js";
import { relative } from "./words.js";

const VIEWS = new Map(Object.entries({ queue, gang, timeline, cluster, node, teams, whatif }));
const TABS = { gang: "queue", node: "cluster" };
const POLL_MS = 400;
const main = document.querySelector("main");
let shown = null;

function open() {
  const { view: name, query } = current();
  const view = VIEWS.get(name)?.open() ?? { controls: empty("There is no such view", "Choose one above.") };
  shown = { view, body: h("div", {}, view.load && busy("Reading the cluster…")), stale: true };
  fill(main, view.controls, shown.body);
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash === `#/${TABS[name] ?? name}` ? "page" : null;
  }
  document.title = `${query.name ?? document.querySelector("nav [aria-current]")?.text ?? name} · kubeflux`;
}

/** One question is under way at a time, and another follows if anything has changed meanwhile. */
async function refresh(it = shown) {
  if (!it.view.load || it.loading || !it.stale) return;
  Object.assign(it, { loading: true, stale: false });
  const { query } = current();
  try {
    const answer = await it.view.load(query);
    const drawn = JSON.stringify([query, answer]);
    if (drawn !== it.drawn) fill(it.body, it.view.draw(answer, query));
    it.drawn = drawn;
  } catch (error) {
    const title = { 403: "This view needs more rights", 404: "Not found" }[error.status];
    if (title || error.status || !it.drawn) {
      fill(it.body, title ? empty(title, error.message) : failure(error));
      it.drawn = null;
    }
  }
  it.loading = false;
  if (it === shown) refresh();
}

function showProblem(text) {
  const banner = document.querySelector("#problem");
  if (banner.textContent !== text) Object.assign(banner, { textContent: text, hidden: !text });
  document.body.classList.toggle("lost", Boolean(text));
}

async function follow(revision) {
  try {
    const found = await about();
    Object.assign(document.querySelector("#source"), { textContent: found.source, className: found.frozen ? "" : "live" });
    showProblem(found.problem && `Lost the cluster, and trying again. What you see may be out of date: ${found.problem}`);
    setTeams(found.teams);
    shown.stale ||= found.revision !== revision;
    revision = found.revision;
    if (found.ready) refresh();
  } catch (error) {
    showProblem(`${error.message} What you see may be out of date.`);
    revision = null;
  }
  for (const time of document.querySelectorAll("time")) {
    const words = relative(time.dateTime);
    if (time.textContent !== words) time.textContent = words;
  }
  setTimeout(() => requestAnimationFrame(() => follow(revision)), POLL_MS); // a hidden tab gets no frames, so it rests
}

addEventListener("hashchange", () => {
  open();
  main.focus();
  scrollTo(0, 0);
  refresh();
});
for (const event of ["amended", "resize"]) {
  addEventListener(event, () => {
    shown.stale = true;
    refresh();
  });
}
addEventListener("keydown", (event) => {
  const box = document.querySelector("input[type=search]");
  if (event.key === "/" && box && !event.target.matches("input[type=search], textarea")) {
    event.preventDefault();
    box.focus();
  }
});
open();
follow(null);
