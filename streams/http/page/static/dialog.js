// The dialog for the job, array or workflow that the address names. It is refreshed with the rest of the page.

import { address, go, opening } from "./address.js";
import { byId, problem, show } from "./dom.js";
import { explained } from "./explanation.js";
import { forecastTable } from "./forecast.js";
import { aboutArray, aboutJob, aboutWorkflow, partOf, taskList } from "./lead.js";
import { ask, pathOf } from "./service.js";

const TASKS = 10;
// As squeue prints several tasks, and sacct a job's steps.
const AS_PRINTED = /^(\d+)_\[.*$|^(\d+(?:[_+]\d+)?)\.(?:batch|extern|interactive)$/;

const dialog = byId("dialog");
let aimedAt = null, round = 0, firstTask = 0;

// The "+" of a heterogeneous job's id reads as a space in an address that was typed.
const plain = (id) => id.trim().replace(/^(\d+) (\d+)$/, "$1+$2").replace(AS_PRINTED, "$1$2");

const list = (cluster, route, query) => ask(`${pathOf(cluster, route)}?${new URLSearchParams(query)}`);
const entryOf = async (cluster, query) => (await list(cluster, "queue", { ...query, limit: 1 })).entries[0];

/** The answer, or null where the service knows no such thing. */
const ifKnown = (path) => ask(path).catch((error) => (error.status === 404 ? null : Promise.reject(error)));

async function ofJob(cluster, view, whole) {
  const { job, forecast, current } = view, shown = current ?? forecast;
  const explanation = current && byId("fold").open && await ifKnown(pathOf(cluster, "jobs", job.job_id, "explanation"));
  return {
    title: `Job ${job.job_id}`,
    lead: aboutJob(view, whole),
    fold: shown && [forecastTable(view), explanation && explained(explanation)],
  };
}

async function ofArray(cluster, { id, first, progress }, whole) {
  const page = await list(cluster, "jobs", { array_id: id, limit: TASKS, offset: firstTask });
  if (firstTask && firstTask >= page.total) {
    firstTask = 0;
    return ofArray(cluster, { id, first, progress }, whole);
  }
  const within = whole?.kind === "workflow" && partOf(whole);
  return { title: `Array ${id}`, lead: [aboutArray(progress, first.job), within, taskList(page, firstTask, TASKS)] };
}

async function contentOf(cluster, id, wantsWhole) {
  const whole = await entryOf(cluster, { job_id: id }), manager = whole?.progress?.manager;
  // DAGMan runs for as long as its DAG.
  const isManager = manager && (id === manager || id === `${manager}.0`);
  if (whole?.kind === "workflow" && (wantsWhole || isManager)) {
    return { title: `Workflow ${whole.id}`, lead: aboutWorkflow(whole) };
  }
  if (whole?.kind === "job") return ofJob(cluster, whole.first);
  const array = whole && (whole.kind === "array" && whole.id === id ? whole : await entryOf(cluster, { array_id: id }));
  if (array) return array.kind === "job" ? ofJob(cluster, array.first, whole) : ofArray(cluster, array, whole);
  const view = await ifKnown(pathOf(cluster, "jobs", id));
  if (view) return ofJob(cluster, view, whole);
  const ended = await ifKnown(pathOf(cluster, "arrays", id));
  if (ended) return { title: `Array ${id}`, lead: aboutArray(ended) };
  const message = `erelong knows no job or array ${id} on ${cluster} that you may see. `
    + "A new job takes a few seconds to show, and one that has ended is soon forgotten.";
  return { title: `Job ${id}`, lead: problem({ message }) };
}

function fill({ title, lead, fold }) {
  if (title) show("dialog-title", title);
  show("lead", lead);
  show("folded", fold);
  byId("fold").hidden = !fold;
}

/** Open or close it, as the address says. */
export function aimDialog() {
  const { cluster, job, workflow } = address(), target = JSON.stringify([cluster, job, workflow]);
  if (!(job || workflow)) return closeDialog();
  if (target === aimedAt) return;
  [aimedAt, firstTask] = [target, 0];
  round++;
  fill({ title: workflow ? `Workflow ${workflow}` : `Job ${job}`, lead: "Asking…" });
  if (dialog.open) byId("close").focus();
  else dialog.showModal();
}

/** It leaves the address as it is. */
export function closeDialog() {
  aimedAt = null;
  dialog.close();
}

/** If the service gives no answer, it fails, and leaves the dialog as it was. */
export async function refreshDialog(cluster) {
  aimDialog();
  const mine = ++round, { job, workflow } = address();
  if (!aimedAt) return;
  const content = await contentOf(cluster, plain(workflow || job), Boolean(workflow))
    .catch((error) => (error.status ? { lead: problem(error) } : Promise.reject(error)));
  if (mine === round) fill(content);
}

// The page's next refresh reports a service that is away.
const refreshNow = () => refreshDialog(address().cluster).catch(() => {});

dialog.onclose = () => aimedAt && !dialog.open && go(opening("job", null));
byId("close").onclick = () => dialog.close();
byId("fold").ontoggle = refreshNow;
byId("lead").onclick = ({ target }) => {
  if (!target.matches("button") || target.ariaDisabled === "true") return;
  firstTask = Math.max(firstTask + TASKS * target.value, 0);
  refreshNow();
};
