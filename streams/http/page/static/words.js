// Formatting numbers, sizes, durations and times.

export const TARGETS = {
  runtime_seconds: "Runtime",
  wait_seconds: "Wait",
  response_seconds: "Response",
  memory_bytes: "Memory",
  cpu_efficiency: "CPU efficiency",
};
export const UNKNOWN = "–";

const TIME_UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
const SIZE_UNITS = [[2 ** 40, "TiB"], [2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"], [1, "B"]];

function inUnits(value, units) {
  if (value == null) return UNKNOWN;
  const [size, unit] = units.find(([size]) => value >= size) ?? units.at(-1);
  return `${Number((value / size).toFixed(value < 10 * size && size > 1 ? 1 : 0))}\u00a0${unit}`;
}

export const duration = (seconds) => inUnits(seconds, TIME_UNITS);
export const exactDuration = (seconds) => TIME_UNITS
  .map(([size, unit], k) => [Math.floor((seconds % (TIME_UNITS[k - 1]?.[0] ?? Infinity)) / size), unit])
  .filter(([number]) => number).map((part) => part.join("\u00a0")).join(" ");
export const size = (bytes) => inUnits(bytes, SIZE_UNITS);
export const percent = (share) => (share == null ? UNKNOWN : `${Math.round(100 * share)}%`);
export const chance = (share) => (share < 0.01 ? "under 1%" : share > 0.99 ? "over 99%" : percent(share));
export const count = (number) => number?.toLocaleString("en") ?? UNKNOWN;
export const some = (number, noun) => `${count(number)}\u00a0${noun}${number === 1 ? "" : "s"}`;

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");

function formatter(options) {
  const format = new Intl.DateTimeFormat(undefined, options);
  return (time) => format.format(1000 * time).replace(/\p{Cf}/gu, ""); // some locales add marks of direction
}

export const clock = formatter({ timeStyle: "short", hourCycle: "h23" });
export const exactClock = formatter({ timeStyle: "medium", hourCycle: "h23" });
const monthAndDay = formatter({ month: "short", day: "numeric" });
export const day = (time) => monthAndDay(time).replaceAll(" ", "\u00a0");
const date = formatter({ dateStyle: "medium" });
const weekday = formatter({ weekday: "short" });

export const now = () => Date.now() / 1000;
export const zone = new Intl.DateTimeFormat().resolvedOptions().timeZone;

/** A local time, with no more of its date than it takes to tell it from today. */
export function moment(time) {
  if (date(time) === date(now())) return clock(time);
  const apart = Math.abs(time - now()) / 86400;
  return `${(apart < 3 ? weekday : apart < 150 ? day : date)(time)}\u00a0${clock(time)}`;
}

export const differ = (early, late) => moment(early) !== moment(late);
export const between = (early, late) => `${moment(early)} to ${(date(early) === date(late) ? clock : moment)(late)}`;
