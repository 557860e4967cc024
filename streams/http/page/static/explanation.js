// What the models went by, for those who open a fold.

import { html, row, table } from "./dom.js";
import { TARGETS, UNKNOWN, count, duration, moment, size, some } from "./words.js";

const MAX_INFLUENCES = 4, MAX_RUNTIMES = 10, MAX_SIMILAR = 5;

const part = (title, ...content) => [html("h3", {}, title), content];
const said = (name) => name.replace(/_(seconds|bytes)$/, "").replaceAll("_", " ");

const standing = (queue) => part("Its place in the queue", html("p", {},
  queue.jobs_ahead
    ? `In its partition it is behind ${some(queue.jobs_ahead, "job")}, for ${some(queue.cpus_ahead, "CPU")} in all. `
    : "No job in its partition has waited longer. ",
  queue.own_jobs_ahead > 0 && `The same user has ${count(queue.own_jobs_ahead)} of those jobs. `,
  `Running: ${some(queue.running_jobs, "job")} on ${some(queue.running_cpus, "CPU")}, `,
  `with about ${count(queue.free_cpus)} free.`));

const influences = ([target, found]) => found.length > 0 && table(
  [`What moves the ${(TARGETS[target] ?? target).toLowerCase()}`, "Median"],
  found.slice(0, MAX_INFLUENCES)
    .map(({ meaning, factor }) => row(meaning, `×\u00a0${factor.toFixed(factor < 10 ? 2 : 0)}`)));

const similar = (jobs) => part("Similar jobs", jobs.length
  ? table(["Job", "Ended", "State", "CPUs", "Runtime", "Memory"], jobs.map((job) => row(
    job.job_id, job.end_time == null ? UNKNOWN : moment(job.end_time), said(job.state), count(job.cpus),
    duration(job.runtime_seconds), size(job.memory_used_bytes))))
  : html("p", {}, "None has ended yet that you may see."));

const catalogue = ({ fields, runtimes_seconds: runtimes, forecast_seconds: forecast }) => part("GRTP's catalogue",
  html("p", {},
    `The family's latest jobs${fields.length ? ` with the same ${fields.map(said).join(", ")}` : ""} ran for `,
    `${runtimes.slice(-MAX_RUNTIMES).map(duration).join(", ")}. From those, GRTP expects ${duration(forecast)}.`));

export function explained(explanation) {
  const moved = Object.entries(explanation.influences).map(influences).filter(Boolean);
  return [
    explanation.standing && standing(explanation.standing),
    moved.length > 0 && part("Against an average job", moved),
    similar(explanation.similar_jobs.slice(0, MAX_SIMILAR)),
    explanation.catalogue && catalogue(explanation.catalogue),
  ];
}
