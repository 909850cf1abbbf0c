// Suppose a manifest, a drain or more nodes, and see what would follow. Nothing is changed.

import { current } from "./address.js";
import { fill, h } from "./dom.js";
import { outcome } from "./gang.js";
import { busy, card, empty, failure, gangLink, heading, listCard, table, when } from "./parts.js";
import { post } from "./server.js";

const EXAMPLE = `apiVersion: batch/v1
kind: Job
metadata:
  name: example
  annotations: {kubeflux.io/expected-runtime: 2h}
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example
        resources: {limits: {nvidia.com/gpu: 8}}
`;
const typed = {}; // outlasts a visit to another view

export function open() {
  const result = h("div", { "aria-live": "polite" }, empty("Suppose something", "It is a dry run: nothing in the cluster changes."));
  const field = (label, name, attributes, tag = "input") => {
    const input = h(tag, { name, spellcheck: "false", autocomplete: "off", ...attributes });
    input.value = current().query[name] ?? typed[name] ?? "";
    return h("label", {}, label, input);
  };
  const button = h("button.primary", {}, "Run");
  const form = h("form.card", { onsubmit: submit },
    field("Submit these manifests", "manifests", { rows: 15, placeholder: "Paste YAML or JSON" }, "textarea"),
    field("In the namespace", "namespace", { placeholder: "the context's" }),
    field("Drain these nodes", "drain", { placeholder: "gpu-3, gpu-4" }),
    h("div.pair", {}, field("Add nodes like", "like", { placeholder: "gpu-0" }), field("How many", "count", { type: "number", min: 1, placeholder: "1" })),
    h("div.controls", {}, button, h("button", { type: "button", onclick: () => (form.elements.manifests.value = EXAMPLE) }, "Use an example")));

  async function submit(event) {
    event.preventDefault();
    if (button.ariaDisabled) return;
    const { drain, count, ...rest } = Object.assign(typed, Object.fromEntries(new FormData(form)));
    button.ariaDisabled = "true";
    fill(result, busy("Playing the queue with and without it…"));
    const question = { ...rest, drain: drain.split(/[\s,]+/).filter(Boolean), count: Number(count || 1) };
    fill(result, await post("whatif", question).then(answer, failure));
    button.ariaDisabled = null;
    if (result.offsetTop > form.offsetTop) result.scrollIntoView(); // a narrow window has it below the form
  }

  return { controls: [heading("What if"), h("div.whatif", {}, form, result)] };
}

const MOST = 50;

function answer({ gangs, evicted, delayed, sooner, notes }) {
  const shifts = (title, rows) =>
    rows.length > 0 && card(rows.length > MOST ? `${title}: the first ${MOST} of ${rows.length}` : title, table([
      ["Gang", (row) => gangLink(row.gang)],
      ["As things stand", (row) => when(row.before)],
      ["Would start", (row) => when(row.after)],
      rows.some((row) => row.victims.length) && ["Victims", (row) => row.victims.join(", ")],
    ], rows.slice(0, MOST)));
  return [
    listCard("Notes", notes),
    gangs.slice(0, MOST).map((row) => [h("h2.subject", {}, row.gang), outcome(row)]),
    gangs.length > MOST && card("", `And ${gangs.length - MOST} more gangs.`),
    listCard("Evicted", evicted),
    shifts("Delayed", delayed),
    shifts("Sooner", sooner),
    !delayed.length && !sooner.length && card("", "No waiting gang's start changes."),
  ];
}
