// Reading time limits and sizes as people type them. Each gives null for text that is none.

const SECONDS = [
  [/^(w|weeks?)$/, 604800], [/^(d|days?)$/, 86400], [/^(h|hrs?|hours?)$/, 3600],
  [/^(m|mins?|minutes?)$/, 60], [/^(s|secs?|seconds?)$/, 1],
];
const WITH_UNIT = /(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)\s*/gy;
const MAX_SECONDS = 10 * 365 * 86400, MAX_BYTES = 2 ** 53;

const within = (value, most) => (Math.round(value) >= 1 && value <= most ? Math.round(value) : null);
const sum = (parts, units) => parts.reduce((total, part, k) => total + part * units[k], 0);

/** As sbatch reads --time: minutes, M:S, H:M:S, D-H, D-H:M or D-H:M:S. */
function asSlurmReads(text) {
  const [, days, rest] = text.match(/^(?:(\d+)-)?(\d+(?::\d+){0,2})$/) ?? [];
  if (!rest) return null;
  const parts = rest.split(":");
  return 86400 * (days ?? 0) + sum(parts, days || parts.length === 3 ? [3600, 60, 1] : [60, 1]);
}

function withUnits(text) {
  const parts = [...text.matchAll(WITH_UNIT)];
  if (parts.map(([all]) => all).join("") !== text) return null;
  const units = parts.map(([, , unit]) => SECONDS.find(([pattern]) => pattern.test(unit))?.[1]);
  return sum(parts.map(([, number]) => number), units);
}

export const secondsOf = (text) => within(asSlurmReads(text) ?? withUnits(text.toLowerCase()), MAX_SECONDS);

/** Units are powers of 1024, as to the schedulers. A bare number is in GiB. */
export function bytesOf(text) {
  const [, number, unit = "g"] = text.toLowerCase().match(/^(\d+(?:\.\d+)?|\.\d+)\s*(?:([kmgt])(?:i?b)?)?$/) ?? [];
  return within(number * 1024 ** (1 + "kmgt".indexOf(unit)), MAX_BYTES);
}
