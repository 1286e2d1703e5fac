// Streams, their tails, and the cursors and groups that read them.

import { Refusal, get, lastRecords } from "./api.js";
import { empty, facts, html, link, listPage, table, update } from "./dom.js";
import { NOTHING, Rates, bytes, count, duration, shortened, time } from "./format.js";

const TAIL_RECORDS = 30;

/** @param {Rates} rates */
async function loadStreams(rates) {
  /** @type {StreamInfo[]} */
  const all = await get("streams");
  rates.read(all.map(({ name, next_offset }) => [name, next_offset]));
  return all.sort((one, other) => one.name.localeCompare(other.name));
}

/** @param {StreamInfo} stream */
const retention = ({ max_age_seconds, max_bytes }) =>
  [max_age_seconds && duration(max_age_seconds), max_bytes && bytes(max_bytes)].filter(Boolean).join(", ") || "all";

export function streamsPage() {
  const rates = new Rates();
  /** @param {StreamInfo[]} streams */
  const show = (streams) =>
    table("Streams", streams, [
      ["Stream", "name", ({ name }) => link("streams", name)],
      ["Records", "number", (own) => count(own.next_offset - own.first_offset)],
      ["Records/s", "number", ({ name }) => count(rates.of(name))],
      ["Size", "number", (own) => bytes(own.bytes)],
      ["Next offset", "number", (own) => count(own.next_offset)],
      ["Keeps", "", retention],
    ]);
  return listPage("Streams", () => loadStreams(rates), show, () => empty("There is no stream yet. The first append makes one:", "seq 5 | tailrace append numbers"));
}

/** @param {string | null | undefined} text @param {string | undefined} base64 */
export const content = (text, base64) =>
  base64 === undefined ? shortened(text ?? NOTHING) : html("span", {}, html("span", { class: "faint" }, "Base64 "), shortened(base64));

/** @param {string} name @param {LogRecord[]} records */
export const recordTable = (name, records) =>
  table(name, records, [
    ["Offset", "number", ({ offset }) => count(offset)],
    ["Time, UTC", "", ({ timestamp }) => time(timestamp)],
    ["Key", "name", ({ key, key_base64 }) => content(key, key_base64)],
    ["Value", "text", ({ value, value_base64 }) => content(value, value_base64)],
  ]);

/** @param {Consumer[]} consumers */
const consumerTable = (consumers) =>
  table("Consumers", consumers, [
    ["Name", "name", ({ name }) => name],
    ["Kind", "", ({ kind }) => (kind === "kafka" ? "Kafka group" : kind)],
    ["Stream", "name", ({ stream, kind }) => (stream === null ? "the whole log" : kind === "kafka" ? stream : link("streams", stream))],
    ["Records behind", "number", (own) => count(own.lag_records)],
    ["Time behind", "number", (own) => (own.lag_records === 0 ? "none" : duration(own.lag_seconds))],
    ["Workers", "number", (own) => count(own.workers)],
    ["In flight", "number", (own) => count(own.in_flight)],
    ["Dead letters", "number", (own) => count(own.dead_letters)],
  ]);

export function consumersPage() {
  const advice = () =>
    empty("No cursor or group reads a stream yet. Each of these makes one:", "tailrace read numbers --cursor mine", "tailrace consume numbers --group workers --exec cat");
  return listPage("Consumers", () => get("consumers"), consumerTable, advice);
}

/** @param {string} name @returns {Page} */
export function streamPage(name) {
  const [summary, tail, rates] = [html("div"), html("div"), new Rates()];
  const pause = html("button", { type: "button" }, "Pause");
  let [isPaused, shown] = [false, ""];
  pause.addEventListener("click", () => {
    isPaused = !isPaused;
    pause.textContent = isPaused ? "Go on" : "Pause";
  });
  const refresh = async () => {
    const stream = (await loadStreams(rates)).find((own) => own.name === name);
    if (!stream) throw new Refusal(404, "there is no such stream, or your token may not see it");
    /** @type {Consumer[]} */
    const consumers = await get("consumers");
    const own = consumers.filter((consumer) => consumer.stream === name);
    const records = count(stream.next_offset - stream.first_offset);
    update(
      summary,
      facts({ Records: records, "Records/s": count(rates.of(name)), Size: bytes(stream.bytes), "First offset": count(stream.first_offset), Keeps: retention(stream) }),
      own.length > 0 && consumerTable(own),
    );
    const offsets = `${stream.first_offset} ${stream.next_offset}`;
    if (isPaused || offsets === shown) return;
    const last = await lastRecords(name, TAIL_RECORDS);
    if (isPaused) return;
    update(tail, last.length > 0 ? recordTable("Records", last) : empty("It has no records. New ones show here as they come."));
    shown = offsets;
  };
  return { title: name, parts: [summary, html("h2", {}, "Live tail, the newest first"), html("form", {}, pause), tail], refresh };
}
