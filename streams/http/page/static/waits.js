// The latest jobs' forecasts, by Slurm partition and size.

import { emptyRow, row, show } from "./dom.js";
import { count, duration } from "./words.js";

export function showWaits({ current }, rights) {
  const rows = current.map(({ partition, size_class: cpus, jobs, wait_seconds: wait, runtime_seconds: runtime }) =>
    row(partition, cpus, duration(wait?.p50), duration(wait?.p90), duration(runtime.p50), count(jobs)));
  const nothing = rights.jobs === "all" ? "No job was submitted lately." : "Too few jobs were submitted lately to show.";
  show("waits", rows.length ? rows : emptyRow(6, nothing));
}
