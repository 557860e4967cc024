// One job's forecast in figures, for those who open the fold.

import { html, row, table } from "./dom.js";
import { chance, duration, size } from "./words.js";

const CONFIDENCE = {
  cold: "There is no history for this job, so the ranges are a guess.",
  uncertain: "The forecast is marked as uncertain.",
  established: "",
};

export function forecastTable({ job, forecast: last, current }) {
  const forecast = current ?? last, { timeout_probability: timeout } = forecast;
  const amounts = (name, range, say) => range && row(name, ...[range.p10, range.p50, range.p90].map(say));
  return [
    table([current ? "Forecast" : "Last forecast", "p10", "Median", "p90"], [
      amounts("Wait", forecast.wait_seconds, duration),
      amounts("Runtime", forecast.runtime_seconds, duration),
      amounts("Memory", forecast.memory_bytes, size),
    ]),
    html("p", { class: "note" },
      ["pending", "held"].includes(job.state) && job.reason && ["The scheduler's reason: ", html("bdi", {}, job.reason), ". "],
      timeout != null && `The chance of reaching its time limit is ${chance(timeout)}. `,
      CONFIDENCE[forecast.confidence]),
  ];
}
