// The row of tiles: is the feed alive, and is the service keeping up?

import { html, show } from "./dom.js";
import { UNKNOWN, count, duration, moment, now, some } from "./words.js";

// A connector ticks every ten seconds, even on an idle cluster.
const STALLED_SECONDS = 600, AHEAD_SECONDS = 300;

let seen = null, known = null;

const tile = (name, tone, value, detail) =>
  html("div", { class: tone }, html("dt", {}, name), html("dd", {}, html("b", {}, value), html("small", {}, detail)));

/** The feed's tone and state. If the last event's age falls between two refreshes, a backlog is being applied. */
function feedState(age, ageBefore) {
  if (age < STALLED_SECONDS) return ["good", "live"];
  if (ageBefore === null) return ["busy", "behind"];
  return age < ageBefore - 60 ? ["busy", "catching up"] : ["bad", "stale"];
}

function lastEvent({ cluster, now: time }) {
  const age = now() - time;
  const [tone, state] = feedState(age, seen?.cluster === cluster ? seen.age : null);
  seen = { cluster, age };
  if (age < -AHEAD_SECONDS) return tile("Last event", "bad", `${duration(-age)} ahead`, "check --timezone");
  return tile("Last event", tone, `${duration(Math.max(age, 0))} ago`, `${state}, ${moment(time)}`);
}

function openJobs({ open_jobs: { pending, held, running }, refused }) {
  const detail = `${count(pending)} waiting, ${held ? `${count(held)} held, ` : ""}${count(running)} running`;
  const refusals = refused ? `; refusals so far: ${count(refused)}` : "";
  return tile("Open jobs", null, count(pending + held + running), detail + refusals);
}

function service({ workers, ready_workers: ready, unreachable }) {
  if (unreachable.length) return tile("Service", "bad", `${unreachable.length} unreachable`, unreachable.join(", "));
  if (ready < workers) return tile("Service", "busy", "Catching up", `${ready} of ${some(workers, "worker")} ready`);
  return tile("Service", "good", "Ready", some(workers, "worker"));
}

function lag({ lag_messages: waiting, lost_messages: lost }) {
  const [tone, detail] = lost ? ["bad", `${count(lost)} expired unread`] : [null, "waiting to be applied"];
  return tile("Lag", tone, some(waiting, "message"), detail);
}

function rejected({ unreadable_records: records, rejected_events: events }) {
  const detail = `${some(records, "log record")}, ${some(events, "event")}`;
  return tile("Rejected", records + events ? "busy" : null, count(records + events), detail);
}

/** With no news, nothing is said of the present: the page is paused, or else its refresh ended in an `error`. */
export function showSilence(error) {
  if (!known) return;
  const { status, at } = known, asOf = `as of ${moment(at)}`;
  const [tone, state] = !error ? ["busy", "Not asked"] : ["bad", error.status ? "Failing" : "No answer"];
  const unknown = (name) => tile(name, null, UNKNOWN, "not known");
  show("health",
    tile("Last event", null, "Not known", status && `the last seen was at ${moment(status.now)}`),
    tile("Service", tone, state, error ? `last answered at ${moment(at)}` : "the page is paused"),
    unknown("Lag"), unknown("Rejected"),
    status && tile("Open jobs", null, count(Object.values(status.open_jobs).reduce((sum, n) => sum + n)), asOf));
}

export function showHealth(feed, status) {
  known = { status, at: now() };
  const last = status ? lastEvent(status) : tile("Last event", "bad", "None", "check the source");
  show("health", last, service(feed), lag(feed), rejected(feed), status && openJobs(status));
}
