// The answer to a what-if: one shape or two side by side, which ends sooner, and why one can't run.

import { html, row, table } from "./dom.js";
import { after, inWords } from "./ranges.js";
import { UNKNOWN, chance, duration, exactDuration, moment, sentence, size, some } from "./words.js";

const NOTABLE_TIMEOUT = 0.1, LIKELY = 0.5;
// Ends that lie closer than the larger of these are called the same.
const SAME_SECONDS = 60, SAME_SHARE = 0.05;

/** One shape, from the rankings at the median and, if there are two shapes, at either end of the range. */
function shapeOf(rankings, asked, index) {
  const name = "AB"[index], own = rankings.map(({ ranked }) => ranked.find((one) => one.index === index));
  if (!own.every(Boolean)) {
    const { status, error } = rankings.flatMap(({ unranked }) => unranked).find((one) => one.index === index);
    const cause = error.replace(/^.*? can't run this job: /, "");
    return { name, fault: status === 422 ? `can't run: ${cause}` : `has no forecast: ${error}` };
  }
  const [{ outlook, finish_seconds: finish, too_short: tooShort }] = own, { forecast } = outlook;
  // The ranking has put the other shape's work in this one's place.
  const scaled = finish !== outlook.response_seconds;
  const ends = scaled ? own.map((one) => forecast.issued_at + one.finish_seconds).sort((a, b) => a - b)
    : after(forecast.issued_at, forecast.response_seconds);
  const fault = (finish == null && `can't start: ${forecast.blocked ?? "no start is in sight"}`)
    || (outlook.unknown_partition && `may never start: the cluster has had no job in a partition “${outlook.partition}”`)
    || ((tooShort || forecast.timeout_probability > LIKELY) && "would probably be stopped at its time limit");
  const runtime = scaled ? outlook.runtime_seconds + finish - outlook.response_seconds : null;
  return { name, fault, asked, outlook, forecast, ends, scaled, runtime, tooShort };
}

function sooner(shapes) {
  const [first, second] = shapes.toSorted((a, b) => a.ends[1] - b.ends[1]), gain = second.ends[1] - first.ends[1];
  if (gain <= Math.max(SAME_SECONDS, SAME_SHARE * (second.ends[1] - second.forecast.issued_at))) {
    return "A and B should end at about the same time.";
  }
  const doubt = first.ends[2] > second.ends[0] ? " Their ranges overlap, so it could go the other way." : "";
  return `${first.name} should end sooner, by about ${duration(gain)}.${doubt}`;
}

function verdict(shapes) {
  const sound = shapes.filter(({ fault }) => !fault), [one] = sound, alone = shapes.length === 1;
  const faults = shapes.filter(({ fault }) => fault).map(({ name, fault }) =>
    html("p", { class: "problem" }, sentence(`${alone ? "It" : name} ${fault}`)));
  const said = sound.length === 2 ? sooner(sound)
    : one && `${alone ? "It" : one.name} should end around ${moment(one.ends[1])}.`;
  return [said && html("p", { class: "verdict" }, said), faults];
}

const amounts = (range, say) => range && [say(range.p50), html("small", {}, `${say(range.p10)} to ${say(range.p90)}`)];

const request = ({ asked: { gpus, gpu_type: type }, outlook: { partition, cpus, time_limit_seconds: limit } }) => [
  [cpus && some(cpus, "CPU"), gpus && some(gpus, type ? `${type} GPU` : "GPU")].filter(Boolean).join(", ") || UNKNOWN,
  html("small", {}, [partition, limit && `limit ${exactDuration(limit)}`].filter(Boolean).join(", ")),
];

const ROWS = {
  "Asks for": request,
  Starts: ({ forecast }) => inWords(after(forecast.issued_at, forecast.wait_seconds)),
  Ends: ({ ends }) => inWords(ends),
  "Runs for": ({ forecast, scaled, runtime }) => (scaled ? duration(runtime) : amounts(forecast.runtime_seconds, duration)),
  Memory: ({ forecast }) => amounts(forecast.memory_bytes, size) ?? UNKNOWN,
};

const fromElsewhere = ({ source_job_id: id, source_cluster: source, source_runtime_seconds: ran, pairs }) => [
  "The runtime comes from job ", html("bdi", {}, id), " on ", html("bdi", {}, source), `, which ran for ${duration(ran)}. `,
  pairs ? `${some(pairs, "job")} ran on both clusters.` : "No job ran on both clusters, so the same speed is assumed.",
];

function basis({ outlook: { transfer, similar_jobs: similar }, forecast, scaled }) {
  if (scaled) return "It is given the same work as the other shape, in proportion to its size.";
  return [
    transfer ? fromElsewhere(transfer)
      : similar ? `It rests on ${some(similar, "similar job")}.` : "No job like it has finished yet, so this is a rough guess.",
    forecast.timeout_probability >= NOTABLE_TIMEOUT
      && ` The chance that it reaches its time limit is ${chance(forecast.timeout_probability)}.`,
  ];
}

export function comparison(rankings, candidates) {
  const shapes = candidates.map((asked, index) => shapeOf(rankings, asked, index)), alone = shapes.length === 1;
  const known = shapes.filter(({ outlook }) => outlook);
  return [
    verdict(shapes),
    known.length > 0 && [
      table(["", ...known.map(({ name }) => (alone ? "" : `Shape ${name}`))],
        Object.entries(ROWS).map(([title, cell]) => row(title, ...known.map(cell))), "parts"),
      known.map((shape) => html("p", { class: "note" }, !alone && `${shape.name}: `, basis(shape))),
      html("p", { class: "note" }, `Each range holds about 8 times in 10. As of ${moment(known[0].forecast.issued_at)}.`),
    ],
  ];
}
