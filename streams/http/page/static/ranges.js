// The start and end of a job, an array or a workflow as times of day, in words and as bars.

import { html, svg } from "./dom.js";
import { UNKNOWN, between, differ, moment } from "./words.js";

const SCALE = [[0, "now"], [3600, "1 h"], [6 * 3600, "6 h"], [86400, "1 d"]];
const LONGEST = 3 * 86400, BEND = 300;

export const after = (time, range) =>
  (time != null && range ? [range.p10, range.p50, range.p90].map((seconds) => time + seconds) : null);

/** The p10, median and p90 of the start and of the end. Either is null where it is past or unknown. */
export function timesOf(job, forecast) {
  const { issued_at, remaining_runtime_seconds, remaining_wait_seconds, wait_seconds, response_seconds } = forecast ?? {};
  if (job.state === "running") return { start: null, end: after(issued_at, remaining_runtime_seconds) };
  const start = after(issued_at, remaining_wait_seconds) ?? after(job.submit_time, wait_seconds);
  return { start, end: after(job.submit_time, response_seconds) };
}

/** Why a job has yet to start, in plain words, or else null. */
export function whyWaiting(forecast) {
  const { cause, blocked } = forecast ?? {};
  return blocked ?? (cause ? cause.text + (cause.time ? `; ${cause.then} around ${moment(cause.time)}` : "") : null);
}

/** The same for many jobs: the next start and the last end, and why the next waits or no end is in sight. */
export function outlookOf({ issued_at: time, steps, tasks, remaining_seconds: left, blocked }) {
  const [next] = steps.filter((step) => step.start_seconds).sort((a, b) => a.start_seconds.p50 - b.start_seconds.p50);
  const { pending, held, unsubmitted, ...begun } = tasks;
  return {
    times: { start: after(time, next?.start_seconds), end: after(time, left) },
    why: blocked ?? whyWaiting(next),
    begun: Object.keys(begun).length > 0,
    over: !(pending || held || unsubmitted || tasks.running),
  };
}

export function inWords(times) {
  if (!times) return UNKNOWN;
  const [early, likely, late] = times;
  return [moment(likely), differ(early, late) && html("small", {}, between(early, late))];
}

/** A log scale, since minutes and days share one column. */
const share = (seconds) =>
  (100 * Math.log1p(Math.min(Math.max(seconds, 0), LONGEST) / BEND)) / Math.log1p(LONGEST / BEND);
const place = (seconds) => `${share(seconds).toFixed(1)}%`;

export const scale = () =>
  svg("svg", { height: 16 },
    SCALE.map(([at, label]) => svg("text", { x: place(at), y: 12, "text-anchor": "middle" }, label)));

export function asBars({ start, end }, now) {
  const bar = (times, style, y) => {
    const [early, likely, late] = times.map((time) => place(time - now));
    return svg("g", { class: style },
      svg("line", { class: "range", x1: early, x2: late, y1: y, y2: y }),
      svg("line", { class: "median", x1: likely, x2: likely, y1: y - 5, y2: y + 5 }));
  };
  return svg("svg", { height: 34 },
    SCALE.map(([at]) => svg("line", { class: "grid", x1: place(at), x2: place(at), y2: "100%" })),
    start && bar(start, "start", 11),
    end && bar(end, "end", start ? 23 : 17));
}
