// The refresh loop, the choice of cluster, and the token.

import { showAccuracy } from "./accuracy.js";
import { address, rewrite } from "./address.js";
import { aimDialog, closeDialog, refreshDialog } from "./dialog.js";
import { byId, html, inert, show } from "./dom.js";
import { showDrifts } from "./drifts.js";
import { showHealth, showSilence } from "./health.js";
import { fillFilter, refreshJobs } from "./jobs.js";
import { ask, pathOf, setToken, token } from "./service.js";
import { showUsage } from "./usage.js";
import { showWaits } from "./waits.js";
import { aimWhatIf } from "./what-if.js";
import { exactClock, moment, now } from "./words.js";

const MIN_REST_MS = 2000, MAX_REST_MS = 30_000;
const NO_CLUSTER = "No cluster has sent an event yet. Give erelong serve a source, or run erelong connect.";

const main = document.querySelector("main");
let round = 0, timer, paused = false, updatedAt = null;

/** `isCurrent` turns false once a newer refresh has begun, whose answers must not be overwritten. */
async function load(isCurrent) {
  const status = await ask("v1/status"), names = Object.keys(status.clusters);
  const cluster = address().cluster ?? names[0], known = names.includes(cluster);
  if (!isCurrent()) return;
  // So that the view stays with this cluster if its worker goes, or another appears.
  if (known) rewrite({ cluster });
  else closeDialog();
  const [feed, trends, rights, usage] = await Promise.all([
    ask("v1/feed"),
    ...["trends", "rights", "usage"].map((part) => known && ask(pathOf(cluster, part))),
    known && refreshDialog(cluster),
    known && refreshJobs(cluster),
  ]);
  if (!isCurrent()) return;

  main.hidden = false;
  byId("views").hidden = !known;
  show("version", `erelong ${status.version}`);
  showClusters(names, cluster);
  showHealth(feed, known ? status.clusters[cluster] : null);
  if (!known) return names.length ? `No worker that answers has the cluster “${cluster}”.` : NO_CLUSTER;
  showAccuracy(status.clusters[cluster], trends);
  showDrifts(trends);
  showUsage(usage);
  showWaits(trends, rights);
  showPartitions(usage, trends);
  showRights(rights);
  aimWhatIf(cluster);
}

function showClusters(names, chosen) {
  const select = byId("cluster");
  show("cluster", names.map((name) => html("option", { value: name }, name)));
  if (select.value !== chosen) select.value = chosen;
  select.hidden = !names.length;
  document.title = names.includes(chosen) ? `${inert(chosen)} · erelong` : "erelong";
}

function showPartitions({ pools }, { current }) {
  // Names in brackets, such as "(other)", stand for no one partition.
  const names = [...pools, ...current].map(({ partition }) => partition).filter((name) => name && !/^\(.*\)$/.test(name));
  show("partitions", [...new Set(names)].map((value) => html("option", { value })));
}

function showRights({ user, jobs, accounts }) {
  const others = accounts.length ? `, and those of ${accounts.join(", ")}` : "";
  show("rights", jobs === "own" && `You are ${user}, and see only your own jobs${others}.`);
  byId("sign-in").hidden = jobs === "all";
  byId("what-if").elements.user.placeholder = jobs === "own" ? inert(user) : "";
}

function conclude(notice, error) {
  const failed = Boolean(error);
  if (failed || paused) showSilence(error);
  if (!failed) updatedAt = now();
  if (failed && updatedAt) notice += ` What you see is from ${moment(updatedAt)}.`;
  if (failed && !paused) notice += " The page keeps trying.";
  show("notice", notice);
  show("dialog-notice", failed ? notice : paused && "The page is paused.");
  show("updated", updatedAt && `Updated ${exactClock(updatedAt)}`);
  document.body.classList.toggle("stale", failed);
  byId("login").hidden = true;
  byId("forget").hidden = !token;
}

function askForToken(notice) {
  show("notice", notice);
  setToken(null);
  closeDialog();
  main.hidden = byId("cluster").hidden = byId("forget").hidden = true;
  byId("login").hidden = false;
  byId("token").focus();
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round, isCurrent = () => mine === round, began = performance.now();
  const { notice, error } = await load(isCurrent).then((notice) => ({ notice }), (error) => ({ error }));
  if (!isCurrent()) return;
  if (error?.status === 401) {
    return askForToken(token ? "The service refused that token." : "This service needs its read token.");
  }
  conclude(error?.message ?? notice, error);
  // A slow service is asked less often, so that watching it does not slow it further.
  timer = setTimeout(resume, Math.min(MIN_REST_MS + 5 * (performance.now() - began), MAX_REST_MS));
}

function resume() {
  if (!paused && !document.hidden && byId("login").hidden) refresh();
}

byId("cluster").onchange = ({ target }) => {
  location.hash = new URLSearchParams({ cluster: target.value });
};
byId("pause").onclick = () => {
  paused = !paused;
  show("pause", paused ? "Resume" : "Pause");
  if (paused) showSilence();
  resume();
};
byId("login").onsubmit = (event) => {
  event.preventDefault();
  setToken(byId("token").value.trim());
  event.target.reset();
  refresh();
};
byId("sign-in").onclick = () => {
  round++;
  askForToken("Give a token, or reload the page to go on without one.");
};
byId("forget").onclick = () => {
  setToken(null);
  location.reload();
};
addEventListener("hashchange", () => {
  fillFilter();
  if (!main.hidden) aimDialog();
  refresh();
});
document.addEventListener("visibilitychange", resume);
fillFilter();
refresh();
