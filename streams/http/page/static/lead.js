// What the dialog leads with: the start, the end and the reason, in plain words.

import { hrefOf, opening } from "./address.js";
import { html, row, table } from "./dom.js";
import { after, inWords, outlookOf, timesOf, whyWaiting } from "./ranges.js";
import { counts, pill, stateOf, tasksMeter, total } from "./states.js";
import { between, chance, count, differ, duration, moment, now, sentence, size, some } from "./words.js";

const NOTABLE_TIMEOUT = 0.1, MAX_STEPS = 100;
const ENDINGS = {
  completed: "It has completed.", failed: "It has failed.", timeout: "It was stopped at its time limit.",
  out_of_memory: "It ran out of memory.", cancelled: "It was cancelled.", requeued: "It was put back in the queue.",
};

const link = (kind, id, text = id) => html("a", { href: hrefOf(opening(kind, id)) }, text);
const answer = (name, value, detail) =>
  html("div", {}, html("dt", {}, name), html("dd", {}, html("b", {}, value), detail && html("small", {}, detail)));
const answers = (...all) => html("dl", { class: "answers" }, all);
const reason = (title, why) => why && html("p", { class: "reason" }, html("b", {}, `${title} `), sentence(why));
const asOf = (time) => html("p", { class: "note" }, `Each range holds about 8 times in 10. As of ${moment(time)}.`);

function expected(name, times, otherwise) {
  if (!times) return answer(name, otherwise);
  const [early, likely, late] = times, minutes = Math.round((likely - now()) / 60);
  const details = [minutes > 0 && `in about ${duration(60 * minutes)}`, differ(early, late) && between(early, late)];
  return answer(name, `around ${moment(likely)}`, details.filter(Boolean).join("; "));
}

/** Each is isolated, so that right-to-left text in one can't reorder the others. */
const facts = (...all) => html("p", { class: "facts" }, all.filter(Boolean).map((fact) => html("bdi", {}, fact)));

const request = (job) => facts(
  job.name, job.user, job.partition, job.cpus && some(job.cpus, "CPU"),
  job.gpus && some(job.gpus, job.gpu_type ? `${job.gpu_type} GPU` : "GPU"),
  job.memory_requested_bytes && size(job.memory_requested_bytes),
  job.time_limit_seconds && `limit\u00a0${duration(job.time_limit_seconds)}`,
  job.submit_time && `submitted\u00a0${moment(job.submit_time)}`);

export function partOf({ id, kind, progress }) {
  const { end } = outlookOf(progress).times;
  return html("p", {}, "It is part of ", link(kind, id, `${kind} ${id}`),
    end ? `, which should end around ${moment(end[1])}.` : ", whose end is not in sight.");
}

function ended(job) {
  const ran = job.runtime_seconds ?? job.end_time - (job.start_time ?? job.end_time);
  return [
    answers(
      job.start_time != null && answer("Started", moment(job.start_time)),
      job.end_time != null && answer("Ended", moment(job.end_time), ran > 0 && `having run for ${duration(ran)}`)),
    html("p", {}, ENDINGS[job.state]),
  ];
}

/** A dependent job's forecast has no end. Its workflow has one for it, if it is a step by itself. */
function endAsStep(job, progress) {
  const step = progress?.steps.find(({ id, tasks }) => id === job.job_id && total(tasks) === 1);
  return after(progress?.issued_at, step?.finish_seconds);
}

function open({ job, current }, whole) {
  const { start, end } = timesOf(job, current), running = job.state === "running";
  const { runtime_seconds: runtime, timeout_probability: timeout, confidence, blocked } = current ?? {};
  const once = runtime && !running ? `about ${duration(runtime.p50)} after it starts` : "not known";
  return [
    answers(
      running ? answer("Started", job.start_time == null ? "at an unknown time" : moment(job.start_time))
        : expected("Starts", start, blocked ? "not as things stand" : "not known"),
      expected("Ends", end ?? (start && endAsStep(job, whole?.progress)), once)),
    !running && reason("Why it waits:", whyWaiting(current) ?? (job.reason && `the scheduler says “${job.reason}”`)),
    runtime && html("p", {},
      `It should run for ${duration(runtime.p10)} to ${duration(runtime.p90)} in all. `,
      timeout >= NOTABLE_TIMEOUT && `The chance that it reaches its time limit is ${chance(timeout)}. `,
      confidence === "cold" && "No job like it has finished yet, so this is a rough guess."),
  ];
}

/** `whole` is the job's array or workflow, if it has one. */
export function aboutJob(view, whole) {
  const { job, current } = view;
  return [
    html("p", {}, pill(stateOf(view))),
    job.state in ENDINGS ? ended(job) : open(view, whole),
    whole && partOf(whole),
    request(job),
    current && asOf(current.issued_at),
  ];
}

function aboutWork(progress, noun) {
  const { times: { start, end }, why, begun, over } = outlookOf(progress);
  return [
    tasksMeter(progress.tasks),
    html("p", {}, `${some(total(progress.tasks), noun)}: ${counts(progress.tasks)}.`, over && " All have ended."),
    !over && [
      answers(
        expected(begun ? `The next ${noun} starts` : "Starts", start, why ? "not as things stand" : "all have begun"),
        expected(`The last ${noun} ends`, end, "not in sight")),
      reason(progress.blocked ? "Why no end is in sight:" : "Why the next waits:", why),
      asOf(progress.issued_at),
    ],
  ];
}

export const aboutArray = (progress, task) => [aboutWork(progress, "task"), task && request(task)];

export function aboutWorkflow({ first: { job }, partitions, progress }) {
  const { steps, issued_at: time, critical_step: critical } = progress;
  const stepRow = (step) => row(
    [step.job_id && link("job", step.id), html("small", {}, step.name),
      step.after.length > 0 && html("small", {}, `after ${step.after.slice(0, 3).join(", ")}`, step.after.length > 3 && ", …")],
    [counts(step.tasks), step.id === critical && steps.length > 1 && html("small", {}, "holds it up")],
    inWords(after(time, step.start_seconds)), inWords(after(time, step.finish_seconds)));
  return [
    aboutWork(progress, "job"),
    facts(job.user, partitions.join(", ")),
    html("h3", {}, "Steps"),
    table(["Step", "State", "Starts", "Ends"], steps.slice(0, MAX_STEPS).map(stepRow), "parts"),
    steps.length > MAX_STEPS && html("p", { class: "note" }, `And ${some(steps.length - MAX_STEPS, "more step")}.`),
  ];
}

export function taskList({ jobs, total: all }, offset, most) {
  const turn = (text, value, isAtEnd) => html("button", { value, "aria-disabled": String(isAtEnd) }, text);
  const taskRow = (view) => {
    const { job, current } = view, { start, end } = timesOf(job, current);
    const begun = job.state === "running" && job.start_time != null && moment(job.start_time);
    return row(link("job", job.job_id), pill(stateOf(view)), begun || inWords(start), inWords(end));
  };
  return html("div", {},
    html("h3", {}, "Open tasks"),
    table(["Task", "State", "Starts", "Ends"], jobs.map(taskRow), "parts"),
    all > most && html("nav", { "aria-label": "Pages of tasks" },
      html("p", {}, `${count(offset + 1)} to ${count(offset + jobs.length)} of ${count(all)}`),
      turn("Previous", -1, offset === 0), turn("Next", 1, offset + most >= all)));
}
