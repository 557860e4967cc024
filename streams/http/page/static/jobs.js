// The table of open jobs, arrays and workflows, with its filter, pages and export.

import { address, go, hrefOf, opening, rewrite } from "./address.js";
import { byId, emptyRow, html, show } from "./dom.js";
import { asBars, inWords, outlookOf, scale, timesOf, whyWaiting } from "./ranges.js";
import { ask, download, pathOf } from "./service.js";
import { counts, pill, stateOf, tasksMeter, total as sumOf } from "./states.js";
import { UNKNOWN, count, moment, some, zone } from "./words.js";

const PAGE = 15, MAX_PAGE = 1e6, TYPING_MS = 250;

const fields = [...byId("filter").elements];
let total = 0, round = 0, typing;

const filter = () => fields.map(({ name }) => [name, address()[name]]).filter(([, text]) => text);
const pageNumber = () => Math.min(Math.max(parseInt(address().page) || 1, 1), MAX_PAGE);
const toPage = (number) => ({ page: number > 1 && number });

const cell = (style, label, ...content) => html("td", { class: style, "data-label": label }, content);
const clipped = (tag, text) => html(tag, { class: "clip", title: text }, text);

function ofJob({ job, current }) {
  const times = timesOf(job, current), started = job.state === "running" && job.start_time != null;
  return {
    times, now: current?.issued_at,
    size: [job.cpus && some(job.cpus, "CPU"), job.gpus > 0 && some(job.gpus, "GPU")].filter(Boolean).join(", "),
    state: pill(stateOf({ job, current })),
    why: job.state !== "running" && (whyWaiting(current) ?? job.reason),
    began: started && `began ${moment(job.start_time)}`,
    starts: inWords(times.start),
    ends: [inWords(times.end), current?.confidence === "cold" && html("small", {}, "a guess: no history")],
  };
}

function ofWork({ kind, progress }) {
  const { times, why, begun } = outlookOf(progress);
  return {
    times, why, now: progress.issued_at,
    size: `${kind} of ${count(sumOf(progress.tasks))}`,
    state: [tasksMeter(progress.tasks), html("small", {}, counts(progress.tasks))],
    began: !(times.start || why) && "all have begun",
    starts: [begun && times.start && "next ", inWords(times.start)],
    ends: inWords(times.end),
  };
}

function entryRow(entry) {
  const { id, kind, first: { job }, partitions } = entry;
  const { times, now, size, state, why, began, starts, ends } = kind === "job" ? ofJob(entry.first) : ofWork(entry);
  return html("tr", {},
    html("th", { scope: "row" },
      html("a", { class: "clip", href: hrefOf(opening(kind, id)), "aria-haspopup": "dialog" }, id),
      job.name && clipped("small", kind === "workflow" ? `from ${job.name}` : job.name)),
    cell("user", "User", clipped("span", job.user ?? UNKNOWN)),
    cell("place", null, clipped("span", partitions.join(", ") || UNKNOWN), size && clipped("small", size)),
    cell("state", null, state),
    began ? cell("note", null, began) : cell("time", "Starts", starts),
    cell("time", "Ends", ends),
    cell("why", null, why && html("span", { title: why }, why)),
    html("td", { class: "span", "aria-hidden": "true" }, asBars(times, now)));
}

function showPage(entries, nothing) {
  // Rows move up as jobs end. The keyboard's focus goes with its job, or else stays on that line.
  const links = () => [...byId("jobs").querySelectorAll("a")], offset = PAGE * (pageNumber() - 1);
  const focused = document.activeElement, line = links().indexOf(focused), { href } = focused;
  show("jobs", entries.length ? entries.map(entryRow) : emptyRow(8, nothing));
  if (line >= 0) {
    const next = links().find((link) => link.href === href) ?? links()[line] ?? links().at(-1);
    next?.focus({ preventScroll: true });
  }
  show("position", entries.length > 0 && `${count(offset + 1)} to ${count(offset + entries.length)} of ${count(total)}`);
  // Unlike `disabled`, this leaves the focus where it is.
  byId("previous").ariaDisabled = offset === 0;
  byId("next").ariaDisabled = offset + PAGE >= total;
}

/** If the service gives no answer, it fails, and leaves the rows as they were. */
export async function refreshJobs(cluster) {
  const mine = ++round, offset = PAGE * (pageNumber() - 1);
  try {
    const query = new URLSearchParams([...filter(), ["limit", PAGE], ["offset", offset]]);
    const page = await ask(`${pathOf(cluster, "queue")}?${query}`);
    if (mine !== round) return;
    total = page.total;
    if (offset && offset >= total) {
      rewrite(toPage(Math.ceil(total / PAGE)));
      return refreshJobs(cluster);
    }
    showPage(page.entries, filter().length ? "No open job matches. Names must match in full." : "No job is open.");
  } catch (error) {
    if (!error.status) throw error;
    if (mine !== round) return;
    total = 0;
    showPage([], error.message);
  }
}

export function fillFilter() {
  for (const field of fields) {
    const wanted = address()[field.name] ?? "";
    if (field.value.trim() !== wanted) field.value = wanted;
  }
}

async function exportJobs({ target: button }) {
  if (button.ariaDisabled === "true") return;
  button.ariaDisabled = true;
  show("jobs-problem");
  const { cluster } = address();
  await download(`${pathOf(cluster, "jobs.csv")}?${new URLSearchParams(filter())}`, `${cluster}-open-jobs.csv`)
    .catch((error) => show("jobs-problem", `Nothing was exported. ${error.message}`));
  button.ariaDisabled = false;
}

byId("filter").oninput = () => {
  rewrite({ ...Object.fromEntries(fields.map(({ name, value }) => [name, value.trim()])), ...toPage(1) });
  clearTimeout(typing);
  typing = setTimeout(() => dispatchEvent(new HashChangeEvent("hashchange")), TYPING_MS);
};
byId("find").onsubmit = (event) => {
  event.preventDefault();
  go(opening("job", byId("find-id").value.trim()));
};
byId("previous").onclick = () => go(toPage(pageNumber() - 1));
byId("next").onclick = () => PAGE * pageNumber() < total && go(toPage(pageNumber() + 1));
byId("export").onclick = exportJobs;
show("scale", scale());
show("zone", zone);
