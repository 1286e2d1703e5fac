// A small plot of the last two minutes.

import { html, svg } from "./dom.js";
import { NOTHING } from "./format.js";

export const SPAN_MS = 120_000;
/** Points that are further apart are not joined. */
const JOINED_MS = 5_000;

/** @typedef {{ ms: number, values: Record<string, number | null> }} Sample */

/** @param {string} title @param {Sample[]} samples @param {[string, string][]} series each a value's name and a label @param {(value: number) => string} format */
export function plot(title, samples, series, format) {
  const now = samples.at(-1)?.ms ?? 0;
  const top = Math.max(0, ...samples.flatMap(({ values }) => series.map(([name]) => values[name] ?? 0)));
  const lines = series.map(([name], index) => {
    const points = samples.filter(({ values }) => values[name] !== null);
    const steps = points.map(({ ms, values }, at) => {
      const isJoined = at > 0 && ms - points[at - 1].ms < JOINED_MS;
      const [x, y] = [100 - (100 * (now - ms)) / SPAN_MS, 100 - (100 * (values[name] ?? 0)) / (top || 1)];
      return `${isJoined ? "L" : "M"}${x.toFixed(2)} ${y.toFixed(1)}h0`;
    });
    return svg("path", { class: `series-${index}`, d: steps.join("") });
  });
  const latest = series.map(([name, label], index) => {
    const value = samples.at(-1)?.values[name] ?? null;
    return html("span", { class: `series-${index}` }, value === null ? NOTHING : format(value), " ", html("small", {}, label));
  });
  return html(
    "figure",
    { class: "card" },
    html("figcaption", {}, title),
    html("div", { class: "latest" }, ...latest),
    html("div", { class: "axis" }, top > 0 ? format(top) : "\u00a0"),
    svg("svg", { class: "plot", viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, ...lines),
    html("div", { class: "axis" }, html("span", {}, "2 min ago"), html("span", {}, "now")),
  );
}

/** The seconds within which a share of what was counted lies. Bucket n ends at 2^n µs. @param {number[]} buckets @param {number} share */
export function percentile(buckets, share) {
  let left = share * buckets.reduce((total, count) => total + count, 0);
  for (const [index, count] of buckets.entries()) {
    if (count > 0 && left <= count) return 2 ** (index - 1 + left / count) / 1e6;
    left -= count;
  }
  return null;
}
