// What has changed: the drifts that alert, and apart from them those that are only news.

import { html, show } from "./dom.js";
import { TARGETS, duration, moment, sentence } from "./words.js";

const MAX_SHOWN = 6;
const KINDS = { error: "the error rose", forecast: "the forecasts shifted" };

/** As `Drift.alerts`: the slower kinds, and a change in one account's or user's jobs, wake nobody. */
export const alerts = ({ kind, account, user }) => kind === "outcome" && account == null && user == null;

export const driftText = ({ text, target, kind }) => sentence(text || `${TARGETS[target] ?? target}: ${KINDS[kind]}`);

function recovery({ kind, time, recovered_at: recovered }) {
  if (recovered == null) return kind === "outcome" && "The ranges have not been seen to hold again.";
  return `The ranges held again from ${moment(recovered)}, ${duration(Math.max(recovered - time, 0))} later.`;
}

const item = (drift) => html("li", {},
  driftText(drift),
  html("small", {},
    `Found ${moment(drift.time)}`, drift.retrospective && ", in history, so nobody was alerted", ". ", recovery(drift)));

function showList(id, drifts, nothing) {
  const more = drifts.length - MAX_SHOWN;
  show(id, drifts.slice(-MAX_SHOWN).reverse().map(item),
    (more > 0 || !drifts.length) && html("li", { class: "note" }, more > 0 ? `And ${more} earlier.` : nothing));
}

export function showDrifts({ drifts }) {
  showList("alerts", drifts.filter(alerts), "No change has been found in the cluster or a partition.");
  showList("news", drifts.filter((drift) => !alerts(drift)),
    "No change has been found in an account's or a user's jobs that you may see.");
}
