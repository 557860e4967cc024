// The picture of the cluster: each partition and kind of GPU now and over the next day, and coming maintenance.

import { hrefOf } from "./address.js";
import { byId, html, show, svg } from "./dom.js";
import { meter } from "./states.js";
import { between, clock, count, moment, some } from "./words.js";

const DAY = 86400, HEIGHT = 40, TICK_HOURS = 6, FEW = 8;

let latest = null, showsAll = false;

const unitOf = ({ resource }) => (resource === "gpus" ? "GPU" : "CPU");
const isWhole = (pool) => pool.partition == null && pool.gpu_type == null;
const amount = (pool, number) => some(Math.round(number), unitOf(pool));

/** The whole cluster's row is left out where it would only repeat its one part's. */
function worthShowing(pool, _, pools) {
  const parts = pools.filter((other) => other.resource === pool.resource && !isWhole(other));
  const same = ["size", "used", "waiting"].every((field) => parts[0]?.[field] === pool[field]);
  return !(isWhole(pool) && parts.length === 1 && same);
}

function nameOf(pool) {
  const { partition, gpu_type: type, shared_with: shared } = pool;
  if (partition == null) return type === "shard" ? "GPU shards" : type ? `${type.toUpperCase()} GPUs` : `All ${unitOf(pool)}s`;
  const sharing = shared.length > 0 && `shares nodes with ${shared.join(", ")}`;
  return [
    html("a", { class: "clip", href: hrefOf({ partition, page: null }), title: partition }, partition),
    sharing && html("small", { class: "clip", title: sharing }, sharing),
  ];
}

function inUse(pool) {
  const { size, used, used_by_others: others, peak, unusable } = pool;
  const notes = [
    others > 0 && `${count(Math.round(others))} more by other partitions`,
    unusable > 0 && `${count(Math.round(unusable))} more down or drained`,
    size === 0 && "no job can start",
    size == null && peak > 0 && `most seen: ${count(Math.round(peak))}`,
  ].filter(Boolean);
  return [
    size ? `${count(Math.round(used))} of ${amount(pool, size)}` : amount(pool, used),
    notes.length > 0 && html("span", { class: "note" }, `, ${notes.join(", ")}`),
    meter([["running", used], ["held", others]], Math.max(size ?? peak, used + others)),
  ];
}

const waiting = (pool) => [
  pool.waiting_jobs ? `${some(pool.waiting_jobs, "job")} for ${amount(pool, pool.waiting)}` : "none",
  pool.held_jobs > 0 && html("small", {}, `${count(pool.held_jobs)} more held or dependent`),
];

function touches({ nodes, partitions, gpu_types: types }, pool) {
  if (nodes == null) return true;
  if (pool.resource === "gpus") return pool.gpu_type == null ? types.length > 0 : types.includes(pool.gpu_type);
  return pool.partition == null || partitions.includes(pool.partition);
}

/** Every few hours by the local clock, as shares of the day ahead. */
function ticks(from) {
  const at = new Date(1000 * from), found = [];
  for (at.setHours(0, 0, 0, 0); at < 1000 * (from + DAY); at.setHours(at.getHours() + TICK_HOURS)) {
    if (at > 1000 * from) found.push([(100 * (at / 1000 - from)) / DAY, clock(at / 1000)]);
  }
  return found;
}

function nextDay(pool, { issued_at: from, maintenance }) {
  const top = Math.max(pool.size ?? pool.peak, ...pool.expected, 1), last = pool.expected.length - 1;
  const x = (time) => Math.min(Math.max((100 * (time - from)) / DAY, 0), 100);
  const point = (value, hour) => `${((100 * hour) / last).toFixed(1)},${(HEIGHT * (1 - value / top)).toFixed(1)}`;
  const area = (style, values) =>
    svg("path", { class: style, d: `M0,${HEIGHT} ${values.map(point).join(" ")} 100,${HEIGHT}z` });
  const samples = [1, 6, 12, 24].map((hours) => `${amount(pool, pool.expected[hours])} in ${hours} h`);
  return svg("svg", { class: "load", height: HEIGHT, viewBox: `0 0 100 ${HEIGHT}`, preserveAspectRatio: "none", role: "img" },
    svg("title", {}, `Expected in use: ${samples.join(", ")}.`),
    area("coming", pool.expected), area("submitted", pool.submitted),
    ticks(from).map(([at]) => svg("path", { class: "tick", d: `M${at.toFixed(1)},0V${HEIGHT}` })),
    maintenance.filter((window) => touches(window, pool)).map(({ start, end }) =>
      svg("rect", { class: "maintenance", x: x(start), width: x(end) - x(start), height: HEIGHT })));
}

const poolRow = (pool) => html("tr", {},
  html("th", { scope: "row" }, nameOf(pool)),
  html("td", { class: "in-use" }, inUse(pool)),
  html("td", { class: "queued", "data-label": "Waiting" }, waiting(pool)),
  html("td", { class: "day" }, nextDay(pool, latest)));

function maintenanceLine({ start, end, nodes, partitions }) {
  const when = start <= latest.issued_at ? `now, until ${moment(end)}` : between(start, end);
  const where = nodes == null ? "all nodes" : partitions.length ? `${nodes} in ${partitions.join(", ")}` : nodes;
  return html("li", {}, html("i", { class: "key band maintenance" }), html("b", {}, "Maintenance "), `${when}, on ${where}.`);
}

/** GPUs that the scheduler has not said the kind of are in no kind's row. */
function unattributed(pools) {
  const [all, ...kinds] = pools.filter(({ resource, gpu_type: type }) => resource === "gpus" && type !== "shard");
  const left = (field) => all[field] - kinds.reduce((sum, kind) => sum + kind[field], 0);
  return kinds.length > 0 && left("used") + left("waiting") > 0
    && `Of all GPUs, ${count(left("used"))} in use and ${count(left("waiting"))} waited for are of no stated kind.`;
}

export function showUsage(usage) {
  latest = usage;
  const pools = usage.pools.filter(worthShowing), jobs = (pool) => pool.running_jobs + pool.waiting_jobs;
  const busiest = pools.toSorted((a, b) => jobs(b) - jobs(a)).slice(0, showsAll ? Infinity : FEW);
  byId("usage").hidden = usage.hidden;
  show("usage-note", usage.hidden
    ? "This cluster is private. Its load and maintenance tell of other people's jobs, so only operators see them."
    : unattributed(usage.pools));
  show("pools", pools.filter((pool) => busiest.includes(pool)).map(poolRow));
  show("hours", svg("svg", { height: 16 }, ticks(usage.issued_at).filter(([at]) => at > 4 && at < 96)
    .map(([at, label]) => svg("text", { x: `${at.toFixed(1)}%`, y: 12, "text-anchor": "middle" }, label))));
  show("maintenance", usage.maintenance.map(maintenanceLine));
  byId("all-pools").hidden = pools.length <= FEW;
  show("all-pools", showsAll ? "Show only the busiest" : `Show all ${pools.length}`);
}

byId("all-pools").onclick = () => {
  showsAll = !showsAll;
  showUsage(latest);
};
