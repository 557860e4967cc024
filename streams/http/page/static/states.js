// The states of jobs, and of an array's or a workflow's, in their owners' words.

import { html, svg } from "./dom.js";
import { count } from "./words.js";

// A job that waits for a dependency is `held` to the service, but to its owner it is only waiting.
const WORDS = {
  completed: "done", failed: "failed", timeout: "timed out", out_of_memory: "out of memory", cancelled: "cancelled",
  requeued: "requeued", running: "running", pending: "waiting", held: "waiting", unsubmitted: "to come",
};
const TONES = { done: "good", running: "running", waiting: "pending", held: "held", "to come": "held" };

const toneOf = (word) => TONES[word] ?? "bad";

export const total = (tasks) => Object.values(tasks).reduce((sum, number) => sum + number, 0);

export const stateOf = ({ job, current }) => (job.state === "held" && !current?.cause ? "held" : WORDS[job.state]);
export const pill = (word) => html("span", { class: `pill ${toneOf(word)}` }, word);

function byWord(tasks) {
  const totals = new Map();
  for (const [state, word] of Object.entries(WORDS)) {
    if (tasks[state]) totals.set(word, (totals.get(word) ?? 0) + tasks[state]);
  }
  return [...totals];
}

/** Such as "12 done, 4 running". */
export const counts = (tasks) => byWord(tasks).map(([word, number]) => `${count(number)}\u00a0${word}`).join(", ");

/** A bar of [style, amount] parts, out of a `whole`. */
export function meter(parts, whole) {
  let before = 0;
  const share = (amount) => `${((100 * amount) / (whole || 1)).toFixed(2)}%`;
  return svg("svg", { class: "meter", height: 8, "aria-hidden": "true" }, parts.map(([style, amount]) =>
    svg("rect", { class: style, x: share((before += amount) - amount), width: share(amount), height: "100%" })));
}

export const tasksMeter = (tasks) => meter(byWord(tasks).map(([word, number]) => [toneOf(word), number]), total(tasks));
