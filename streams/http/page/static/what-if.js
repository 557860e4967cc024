// The form that forecasts a job before it is submitted, in one shape or in two.

import { bytesOf, secondsOf } from "./amounts.js";
import { comparison } from "./comparison.js";
import { byId, html, problem, show } from "./dom.js";
import { explained } from "./explanation.js";
import { ask } from "./service.js";
import { exactDuration, size } from "./words.js";

const READERS = {
  time_limit_seconds: [secondsOf, exactDuration, "Give a time such as 90m, 1h30m, 4:00:00 or 1-00:00:00."],
  memory_requested_bytes: [bytesOf, size, "Give a size such as 500M or 16G."],
};
// The median first. A comparison also needs the ends of its ranges, since it is for the same work in each shape.
const RISKS = [0.5, 0.9, 0.1];

const form = byId("what-if"), [shapeA, shapeB] = form.querySelectorAll(".shape"), fold = byId("what-if-fold");
let cluster = null, asked = null, explainable = [];

function valueOf(input) {
  const text = input.value.trim();
  return input.type === "number" ? input.valueAsNumber : READERS[input.name]?.[0](text) ?? text;
}

const fieldsOf = (part) => Object.fromEntries(
  [...part.querySelectorAll("input")].filter((input) => input.value.trim()).map((input) => [input.name, valueOf(input)]));

/** Say how each time and size was read, since a bare 90 is minutes to sbatch and hours to many people. */
function check() {
  for (const input of form.querySelectorAll("input:has(+ output)")) {
    const [read, say, hint] = READERS[input.name], text = input.value.trim(), value = read(text);
    input.setCustomValidity(text && !value ? hint : "");
    input.nextElementSibling.value = value ? say(value) : "";
  }
  for (const input of shapeB.querySelectorAll("input")) input.placeholder = shapeA.elements[input.name].value;
}

/** Where every shape is refused, the refusal says why for each. */
const rank = (question) => ask("v1/rank", question)
  .catch((error) => (error.body?.unranked ? { ranked: [], unranked: error.body.unranked } : Promise.reject(error)));

function forget() {
  [asked, explainable] = [null, []];
  fold.hidden = true;
  show("answer");
}

async function explain() {
  const question = asked;
  if (!fold.open || !question) return;
  const parts = await Promise.all(explainable.map(async (index) => [
    question.candidates.length > 1 && html("h3", { class: "shape-title" }, `Shape ${"AB"[index]}`),
    await ask("v1/explain", { ...question.job, ...question.candidates[index] }).then(explained, problem),
  ]));
  if (question === asked) show("what-if-folded", parts);
}

async function submit(event) {
  event.preventDefault();
  const first = fieldsOf(shapeA), candidates = shapeB.disabled ? [first] : [first, { ...first, ...fieldsOf(shapeB) }];
  const question = (asked = { job: { cluster, ...fieldsOf(byId("who")) }, candidates });
  const risks = RISKS.slice(0, candidates.length > 1 ? RISKS.length : 1);
  const rankings = await Promise.all(risks.map((risk) => rank({ ...question, risk }))).catch((error) => error);
  if (question !== asked) return;
  const failed = rankings instanceof Error;
  show("answer", failed ? problem(rankings) : comparison(rankings, candidates));
  // An explanation knows only this cluster's history.
  explainable = failed ? [] : rankings[0].ranked.filter(({ outlook }) => !outlook.transfer).map(({ index }) => index).sort();
  fold.hidden = !explainable.length;
  show("what-if-folded");
  explain();
}

export function aimWhatIf(name) {
  if (name !== cluster) forget();
  cluster = name;
}

shapeB.append(...[...shapeA.querySelectorAll("label")].map((label) => label.cloneNode(true)));
form.oninput = check;
form.onsubmit = submit;
fold.ontoggle = explain;
byId("compare").onclick = () => {
  shapeB.hidden = shapeB.disabled = !shapeB.disabled;
  show("compare", shapeB.disabled ? "Compare with another shape" : "Remove shape B");
  forget();
  check();
  if (!shapeB.disabled) shapeB.querySelector("input").focus();
};
