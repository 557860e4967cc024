// Accuracy beside the baseline: a table of all targets, and the chosen one over time.

import { drawChart, drawNothing } from "./chart.js";
import { byId, emptyRow, html, row, show } from "./dom.js";
import { alerts, driftText } from "./drifts.js";
import { TARGETS, UNKNOWN, duration, moment, percent, some } from "./words.js";

const MAX_POINTS = 60, MIN_JOBS = 30;
// With fewer scored jobs than this, a figure is too noisy to be called good or bad.
const TELLING_JOBS = 100;
const MIN_COVERAGE = 0.85;

let chosen = "runtime_seconds", trends = null;

/** Neighbouring periods, joined until each point stands for enough jobs and there are few enough points to read. */
function joined(periods) {
  const each = Math.ceil(periods.length / MAX_POINTS), groups = [[]];
  const jobs = (group) => group.reduce((sum, period) => sum + period.scored, 0);
  for (const period of periods) {
    if (groups.at(-1).length >= each && jobs(groups.at(-1)) >= MIN_JOBS) groups.push([]);
    groups.at(-1).push(period);
  }
  if (groups.length > 1 && jobs(groups.at(-1)) < MIN_JOBS) groups.push(groups.splice(-2).flat());
  const mean = (group, read) => group.reduce((sum, period) => sum + period.scored * read(period), 0) / jobs(group);
  const middle = ({ start, seconds }) => Math.min(start + seconds / 2, trends.now);
  return (field) => groups.map((group) => [mean(group, middle), mean(group, (period) => period[field])]);
}

const titleOf = (drift) => `Found ${moment(drift.time)}. ${driftText(drift)}`;

function errorLevels(points) {
  const highest = Math.max(...points.map(([, value]) => value), 0.01);
  const step = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2].find((step) => highest <= 5 * step) ?? 10;
  return Array.from({ length: Math.ceil(highest / step) + 1 }, (_, n) => [n * step, Number((n * step).toFixed(2))]);
}

function drawCharts() {
  const periods = trends.timeline[chosen] ?? [], name = TARGETS[chosen];
  show("error-title", `${name}: mean log error`);
  show("coverage-title", `${name}: coverage`);
  if (!periods.length) {
    for (const id of ["error-chart", "coverage-chart"]) drawNothing(id, "This fills in as jobs end.");
    return;
  }
  const series = joined(periods), from = periods[0].start, to = Math.max(trends.now, from + periods[0].seconds);
  const [erelong, baseline, covered] = ["log_error", "baseline_log_error", "p90_coverage"].map(series);
  const marks = trends.drifts.filter((drift) => drift.target === chosen && alerts(drift))
    .map((drift) => ({ time: drift.time, style: "drift", title: titleOf(drift) }));
  const latest = (points) => points.at(-1)[1];
  drawChart("error-chart", {
    from, to, marks,
    levels: errorLevels([...erelong, ...baseline]),
    lines: { baseline, erelong },
    summary: `The latest error is ${latest(erelong).toFixed(2)}, and the baseline's ${latest(baseline).toFixed(2)}. `
      + `${some(marks.length, "drift")} found.`,
  });
  const shares = covered.every(([, share]) => share >= 0.6) ? [0.6, 0.7, 0.8, 0.9, 1] : [0, 0.25, 0.5, 0.75, 1];
  drawChart("coverage-chart", {
    from, to, marks,
    levels: shares.map((share) => [share, percent(share)]),
    lines: { promise: [[from, 0.9], [to, 0.9]], erelong: covered },
    summary: `The latest coverage is ${percent(latest(covered))}.`,
  });
}

function lastDrift(target) {
  const drift = trends.drifts.findLast((drift) => drift.target === target && alerts(drift));
  if (!drift) return UNKNOWN;
  const lasting = trends.shifts.some((shift) => shift.target === target && shift.kind === "outcome" && shift.drifting);
  const text = lasting ? "ongoing" : `${duration(trends.now - drift.time)} ago`;
  return html("span", { class: lasting && "loss", title: titleOf(drift) }, text);
}

function score([target, { scored, log_error: errors, coverage }]) {
  const ratio = errors.last2 ? errors.erelong / errors.last2 : null;
  const title = `${some(scored, "job")} scored`;
  const judged = (text, bad) => html("span", { class: scored < TELLING_JOBS ? "thin" : bad && "loss", title }, text);
  return row(
    html("button", { class: "tab", value: target, "aria-pressed": String(target === chosen) }, TARGETS[target]),
    judged(ratio?.toFixed(2) ?? UNKNOWN, ratio > 1.005),
    judged(percent(coverage.p90), coverage.p90 < MIN_COVERAGE),
    lastDrift(target),
  );
}

const versusScheduler = ({ scheduler, paired: ours }) =>
  scheduler > 0 && `For the start of waiting jobs, the error is ${(ours / scheduler).toFixed(2)} of the scheduler's own.`;

function choose(target) {
  chosen = target;
  for (const button of byId("scores").querySelectorAll("button")) button.ariaPressed = button.value === chosen;
  drawCharts();
}

export function showAccuracy(status, latest) {
  trends = latest;
  const scored = Object.entries(status.targets).filter(([target, { scored }]) => scored && target in TARGETS);
  show("scores", scored.length ? scored.map(score) : emptyRow(4, "No forecast has been scored yet."));
  show("versus-scheduler", versusScheduler(status.targets.remaining_wait_seconds?.log_error ?? {}));
  drawCharts();
}

byId("scores").onclick = ({ target }) => target.matches("button") && choose(target.value);
addEventListener("resize", () => trends && drawCharts());
