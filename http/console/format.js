// Numbers as people read them, and rates from counters.

export const NOTHING = "–";
const TEXT_MAX = 600;

/** @param {number | null | undefined} value */
export const count = (value) => value?.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 }) ?? NOTHING;

/** @param {number} value @param {[number, string][]} units from the smallest */
function inUnits(value, units) {
  const [size, unit] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${count(value / size)} ${unit}`;
}

/** @param {number | null} value */
export const bytes = (value) =>
  value === null ? NOTHING : inUnits(value, ["B", "KiB", "MiB", "GiB", "TiB"].map((unit, power) => [1024 ** power, unit]));

/** @param {number | null} seconds */
export function duration(seconds) {
  if (!seconds) return NOTHING;
  return inUnits(seconds, [[1e-6, "µs"], [1e-3, "ms"], [1, "s"], [60, "min"], [3600, "h"], [86400, "days"]]);
}

/** @param {string} rfc3339 in UTC */
export const time = (rfc3339) => rfc3339.replace("T", " ").replace("Z", "").slice(0, 23);

/** @param {string} text @param {number} length */
export const shortened = (text, length = TEXT_MAX) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

/** @param {(number | null)[]} values @returns {number} */
export const sum = (values) => values.map((value) => value ?? 0).reduce((total, value) => total + value, 0);

/** Turns readings of named counters into rates a second. */
export class Rates {
  /** @type {Map<string, { value: number, ms: number, rate: number | null }>} */
  #last = new Map();

  /** @param {[string, number][]} readings */
  read(readings) {
    const [ms, earlier] = [performance.now(), this.#last];
    this.#last = new Map();
    for (const [name, value] of readings) {
      const was = earlier.get(name);
      this.#last.set(name, { value, ms, rate: was && value >= was.value ? (1000 * (value - was.value)) / (ms - was.ms) : null });
    }
  }

  /** Null until it has been read twice. @param {string} name */
  of(name) {
    return this.#last.get(name)?.rate ?? null;
  }
}
