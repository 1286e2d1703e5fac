// Flows: each as a graph, with its tasks, its versions and its errors.

import { get, lastRecords } from "./api.js";
import { badge, empty, facts, html, link, listPage, notice, prose, scrolling, table, update } from "./dom.js";
import { NOTHING, Rates, bytes, count, sum, time } from "./format.js";
import { graph } from "./graph.js";
import { recordTable } from "./streams.js";

const LAST_ERRORS = 5;

/** @param {{ state: string }} flow */
const state = ({ state }) => badge(state === "running" ? "good" : state === "blocked" ? "bad" : "warn", state);

export function flowsPage() {
  /** @param {FlowInfo[]} flows */
  const show = (flows) =>
    table("Flows", flows, [
      ["Flow", "name", ({ name }) => link("flows", name)],
      ["State", "", state],
      ["Version", "number", ({ version }) => count(version)],
      ["Tasks", "number", ({ tasks }) => count(tasks)],
    ]);
  return listPage("Flows", () => get("flows"), show, () => empty("There is no flow yet. Describe one in a file, and start it:", "tailrace flow start FILE"));
}

/** Tasks count for a whole chain of operators, so its first has the figures. @param {Operator} operator @param {Flow} flow @param {Rates} rates */
function box({ name, kind, inputs, stream, table }, flow, rates) {
  const tasks = flow.tasks.filter(({ operators }) => operators[0] === name);
  const lines = [stream !== null ? `${kind}: stream ${stream}` : table !== null ? `${kind}: table ${table}` : kind];
  if (kind === "join") lines.push(`left ${inputs[0]}, right ${inputs[1]}`);
  if (tasks.length === 0) return { name, inputs, lines, tone: "" };
  const [backlog, errors] = [sum(tasks.map((task) => task.backlog)), sum(tasks.map((task) => task.errors))];
  const [watermark] = tasks.flatMap((task) => task.watermark ?? []).sort();
  lines.push(`${count(sum(tasks.map(({ task }) => rates.of(`in ${task}`))))} records/s · backlog ${count(backlog)}${errors ? ` · errors ${count(errors)}` : ""}`);
  if (watermark) lines.push(`watermark ${time(watermark)}`);
  return { name, inputs, lines, tone: tasks.some(({ trouble }) => trouble) ? "bad" : errors ? "warn" : "" };
}

/** @param {Flow} flow @param {Rates} rates @param {LogRecord[]} errors */
function describe(flow, rates, errors) {
  const { tasks, operators } = flow;
  return [
    facts({
      State: state(flow),
      Version: count(flow.version),
      Backlog: count(sum(tasks.map(({ backlog }) => backlog))),
      Errors: count(sum(tasks.map(({ errors }) => errors))),
      "State's memory": bytes(sum(tasks.map(({ state_bytes }) => state_bytes))),
    }),
    flow.state === "stopped" && notice("warn", ...prose("It is stopped, and holds its input. `tailrace flow resume` goes on with it.")),
    ...tasks.map(({ task, trouble }) => trouble !== null && notice("bad", ...prose(`Task ${task} cannot go on: ${trouble}`))),
    ...[...new Set(tasks.flatMap(({ held_back_by }) => held_back_by ?? []))].map((source) => html("p", { class: "faint" }, `Its windows wait for the source ${source}.`)),
    html("p", { class: "faint" }, "An operator without figures runs in the same task as the one above it."),
    scrolling("Graph", graph(`The operators ${operators.map(({ name }) => name).join(", ")}`, operators.map((operator) => box(operator, flow, rates)))),
    html("h2", {}, "Tasks"),
    table("Tasks", tasks, [
      ["Task", "", ({ task }) => String(task)],
      ["Operators", "name", ({ operators }) => operators.join(", ")],
      ["Node", "", ({ node }) => String(node ?? NOTHING)],
      ["Records in", "number", (task) => count(task.records_in)],
      ["In/s", "number", ({ task }) => count(rates.of(`in ${task}`))],
      ["Out/s", "number", ({ task }) => count(rates.of(`out ${task}`))],
      ["Backlog", "number", ({ backlog }) => count(backlog)],
      ["Errors", "number", ({ errors }) => count(errors)],
      ["Watermark, UTC", "", ({ watermark, idle }) => (watermark ? time(watermark) : NOTHING) + (idle ? ", idle" : "")],
    ]),
    html("h2", {}, "Versions"),
    table("Versions", flow.versions.toReversed(), [
      ["Version", "", ({ version }) => String(version)],
      ["Time, UTC", "", (version) => time(version.time)],
      ["Method", "", ({ method }) => method],
      ["Operators that changed", "name", ({ changed }) => changed.join(", ") || NOTHING],
    ]),
    errors.length > 0 && html("h2", {}, "The last errors, from ", link("streams", flow.errors_stream)),
    errors.length > 0 && recordTable("Errors", errors),
  ];
}

/** @param {string} name @returns {Page} */
export function flowPage(name) {
  const [content, rates] = [html("div"), new Rates()];
  const refresh = async () => {
    /** @type {Flow} */
    const flow = await get("flows", name);
    rates.read(flow.tasks.flatMap(({ task, records_in, records_out }) => [[`in ${task}`, records_in], [`out ${task}`, records_out]]));
    const errors = flow.tasks.some(({ errors }) => errors > 0) ? await lastRecords(flow.errors_stream, LAST_ERRORS).catch(() => []) : [];
    update(content, ...describe(flow, rates, errors));
  };
  return { title: name, parts: [content], refresh };
}
