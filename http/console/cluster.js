// The cluster: its trouble, its nodes, its plots and its clients. It is watched whichever page is shown.

import { get } from "./api.js";
import { badge, facts, html, notice, prose, table, update } from "./dom.js";
import { NOTHING, Rates, bytes, count, duration, sum } from "./format.js";
import { SPAN_MS, percentile, plot } from "./plot.js";

/** @type {Cluster | null} */
export let cluster = null;
/** @type {import("./plot.js").Sample[]} */
let samples = [];
const [sent, content] = [new Rates(), html("div")];

/** @param {Cluster} before @param {Cluster} after @param {number} seconds between them */
function measure(before, after, seconds) {
  const pairs = after.counters.flatMap((now) => before.counters.filter((was) => was.boot === now.boot).map((was) => [was, now]));
  /** @param {(counters: NodeCounters) => number} counter */
  const growth = (counter) => pairs.map(([was, now]) => counter(now) - counter(was));
  /** @param {"ack_buckets" | "disk_write_buckets"} name */
  const buckets = (name) => after.counters[0]?.[name].map((_, index) => sum(growth((own) => own[name][index]))) ?? [];
  const [acks, writes] = [buckets("ack_buckets"), buckets("disk_write_buckets")];
  return {
    // Every sequencer gets every append.
    records: Math.max(0, ...growth((own) => own.appended_records)) / seconds,
    reads: sum(growth((own) => own.table_reads)) / seconds,
    writes: sum(growth((own) => own.table_writes)) / seconds,
    ackMiddle: percentile(acks, 0.5),
    ackTail: percentile(acks, 0.99),
    diskMiddle: percentile(writes, 0.5),
    diskTail: percentile(writes, 0.99),
  };
}

/** @param {Cluster} of */
const clients = (of) =>
  of.counters.flatMap(({ node, clients }) => clients.map((own) => ({ ...own, node, id: JSON.stringify([node, own.token, own.address, own.transport]) })));

let readAtMs = 0;

export async function watch() {
  /** @type {Cluster} */
  const next = await get("cluster");
  const ms = performance.now();
  if (cluster) samples = [...samples.filter((old) => ms - old.ms < SPAN_MS), { ms, values: measure(cluster, next, (ms - readAtMs) / 1000) }];
  sent.read(clients(next).flatMap(({ id, sent_bytes, slowed_ns }) => [[id, sent_bytes], [`slowed ${id}`, slowed_ns]]));
  [cluster, readAtMs] = [next, ms];
  update(content, ...describe(next));
  return next;
}

/** What an operator has to know, and to do. @param {Cluster} of @returns {["warn" | "bad", string][]} */
export function troubles({ trouble, warnings, restoring, nodes, controller, quotas }) {
  const lost = nodes.filter(({ state }) => state === "down");
  const hasStopped = trouble !== null || controller === null;
  /** @type {["warn" | "bad", string | false][]} */
  const all = [
    ["bad", hasStopped && `The cluster is in trouble: ${trouble ?? "it has no controller, so most of its nodes are down or cannot reach each other"}.`],
    ["warn", restoring && "A backup is being restored. The cluster takes nothing else until that is done."],
  ];
  for (const { id, address } of lost) {
    const remedy = hasStopped ? "Start it again." : `The others carry on without it. Start it again, or if it is gone for good, run \`tailrace cluster remove-node ${id}\`.`;
    all.push(["warn", `Node ${id} at ${address} does not answer. ${remedy}`]);
  }
  for (const { id, disk_full, damaged } of nodes) {
    all.push(["bad", disk_full && `The disk of node ${id} is full. Trim streams with \`tailrace trim\`, or free space there.`]);
    all.push(["warn", damaged > 0 && `Node ${id} has damage on its disk, which it repairs from another copy. If this stays, run \`tailrace verify\`.`]);
  }
  for (const { token, full } of quotas) {
    all.push(["warn", full && `The token ${token} has used up its storage, so its writes are refused. Trim or delete some of what it has stored.`]);
  }
  for (const warning of warnings) all.push(["warn", warning]);
  return all.flatMap(([tone, text]) => (text ? [[tone, text]] : []));
}

/** @param {ClusterNode} node @param {Cluster} of */
function roles({ id, parts, tasks, kafka }, { leader, sequencers, controller, shards }) {
  const own = shards.filter(({ replicas }) => replicas.includes(id));
  const all = [
    sequencers.includes(id) && (id === leader ? "leader" : "follower"),
    id === controller && "controller",
    ...own.map((shard) => `shard ${shard.id}${shard.catching_up.includes(id) ? " (catching up)" : ""}`),
    parts > 0 && `parts of tables: ${parts}`,
    tasks > 0 && `tasks: ${tasks}`,
    kafka && `Kafka at ${kafka}`,
  ];
  return all.filter(Boolean).join(", ") || NOTHING;
}

/** @param {Cluster} of */
function describe(of) {
  const senders = clients(of).filter(({ id }) => sent.of(id)).sort((one, other) => (sent.of(other.id) ?? 0) - (sent.of(one.id) ?? 0));
  return [
    facts({
      "Nodes up": `${of.nodes.filter(({ state }) => state === "up").length} of ${of.nodes.length}`,
      Durability: of.durability,
      Shards: count(of.shards.filter(({ state }) => state !== "retired").length),
      View: count(of.view),
      "Your token's prefixes": of.prefixes?.join(", ") ?? null,
    }),
    ...of.gaps.map(({ from, until }) => notice("warn", ...prose(`The log has a gap: any records at positions ${from} to ${until - 1} were lost when too many nodes failed at once.`))),
    html(
      "div",
      { class: "plots" },
      plot("Appends", samples, [["records", "records/s"]], count),
      plot("Acknowledgement, in the node", samples, [["ackMiddle", "p50"], ["ackTail", "p99"]], duration),
      plot("Synced disk write", samples, [["diskMiddle", "p50"], ["diskTail", "p99"]], duration),
      plot("Tables", samples, [["reads", "reads/s"], ["writes", "writes/s"]], count),
    ),
    html("h2", {}, "Nodes"),
    table("Nodes", of.nodes, [
      ["Node", "", ({ id }) => String(id)],
      ["State", "", ({ state, duty }) => (state === "up" && duty === "serving" ? badge("good", state) : badge(state === "down" ? "bad" : "warn", state === "up" ? duty : state))],
      ["Address", "", ({ address }) => address],
      ["Roles", "name", (node) => roles(node, of)],
      ["Memory for tables and flows", "number", (node) => (node.release ? `${bytes(node.memory_used_bytes)} of ${bytes(node.memory_budget_bytes)}` : NOTHING)],
      ["Release", "", ({ release }) => release ?? NOTHING],
    ]),
    of.quotas.length > 0 && html("h2", {}, "Quotas"),
    of.quotas.length > 0 &&
      table("Quotas", of.quotas, [
        ["Token", "name", ({ token }) => token],
        ["Rate, per second", "number", (own) => bytes(own.rate_bytes_per_second)],
        ["Storage", "number", (own) => bytes(own.storage_bytes)],
        ["Used", "number", (own) => (own.full ? badge("warn", `${bytes(own.used_bytes)}, full`) : bytes(own.used_bytes))],
      ]),
    html("h2", {}, "Who is sending"),
    senders.length === 0
      ? html("p", { class: "faint" }, "Nobody just now.")
      : table("Who is sending", senders.slice(0, 10), [
          ["Token", "name", ({ token }) => token || NOTHING],
          ["Client", "", ({ address }) => address],
          ["By", "", ({ transport }) => transport],
          ["To node", "", ({ node }) => String(node)],
          ["Slowed", "", ({ id }) => (sent.of(`slowed ${id}`) ? badge("warn", "by its rate") : NOTHING)],
          ["Per second", "number", ({ id }) => bytes(sent.of(id))],
        ]),
  ];
}

/** It is drawn whenever the cluster has been asked. @returns {Page} */
export const clusterPage = () => ({ title: "Cluster", parts: [content], refresh: async () => {} });
