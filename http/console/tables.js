// Tables, and looking rows up in them.

import { Refusal, get, request } from "./api.js";
import { badge, empty, facts, field, html, link, listPage, notice, prose, table, update } from "./dom.js";
import { NOTHING, bytes, count, duration, shortened } from "./format.js";
import { content } from "./streams.js";

const PAGE_ROWS = 50;

/** @param {TableInfo} of */
const state = ({ state }) => badge(state === "ready" ? "good" : "warn", state);

export function tablesPage() {
  /** @param {TableInfo[]} tables */
  const show = (tables) =>
    table("Tables", tables, [
      ["Table", "name", ({ name }) => link("tables", name)],
      ["State", "", state],
      ["Key", "name", ({ key }) => key ?? NOTHING],
      ["Rows", "number", ({ rows }) => count(rows)],
      ["Memory", "number", (own) => bytes(own.bytes)],
      ["Indexes", "name", ({ indexes }) => indexes.map(({ name }) => name).join(", ") || NOTHING],
    ]);
  const advice = () => empty("There is no table yet. To make one:", "tailrace table create menu --key dish", `tailrace table put menu '{"dish": "soup", "price": 4.5}'`);
  return listPage("Tables", () => get("tables"), show, advice);
}

/** The row stays the text that it was stored as, since JavaScript would round its long numbers. @param {string} line */
function parseRow(line) {
  const { key, key_base64, version, value, value_base64 } = JSON.parse(line);
  const at = line.indexOf(',"row":');
  return { key: content(key, key_base64), version, row: at < 0 ? content(value, value_base64) : shortened(line.slice(at + ',"row":'.length, -1)) };
}

/** @param {string} name @param {[string, string][]} form @param {string | null} after */
async function find(name, form, after) {
  const { by, key } = Object.fromEntries(form);
  if (!by && key) {
    const { text, headers } = await request(["tables", name, "rows", key]);
    return { rows: [{ key, version: Number(headers.get("etag")?.slice(1, -1)), row: shortened(text.trim()) }], next: null };
  }
  /** @type {[string, string][]} */
  const query = [["json", "true"], ["count", String(PAGE_ROWS)], ...form.filter(([field, value]) => value && field !== "by")];
  if (after) query.push(["after", after]);
  const { lines, headers } = await request(by ? ["tables", name, "indexes", by] : ["tables", name, "rows"], query);
  return { rows: lines.map(parseRow), next: headers.get("tailrace-after") };
}

/** The range is that of the index's first field that is left empty. @param {TableInfo} of @param {string} by */
function inputs(of, by) {
  const index = of.indexes.find(({ name }) => name === by);
  if (!index) return [field(`${of.key ?? "Key"}, or empty for some rows`, html("input", { name: "key" }))];
  const fixed = index.fields.length > 0 ? index.fields.map(({ path }) => path) : ["Key"];
  return [
    ...fixed.map((path) => field(`${path} is`, html("input", { name: "eq", size: 12 }))),
    field("or from", html("input", { name: "from", size: 12 })),
    field("to", html("input", { name: "to", size: 12 })),
  ];
}

/** @param {string} name @returns {Page} */
export function tablePage(name) {
  const [summary, results, by, more] = [html("div"), html("div", { "aria-live": "polite" }), html("select", { name: "by" }), html("button", { type: "button", hidden: "" }, "Next page")];
  const [chooser, submit] = [field("Find by", by), html("button", { type: "submit" }, "Look up")];
  const form = html("form", {}, chooser);
  /** @type {{ info?: TableInfo, asked: [string, string][], next: string | null }} */
  const last = { asked: [], next: null };

  /** @param {[string, string][]} asked @param {string | null} after */
  const look = async (asked, after) => {
    Object.assign(last, { asked, next: null });
    let shown;
    try {
      const { rows, next } = await find(name, asked, after);
      if (last.asked !== asked) return;
      last.next = next;
      shown = rows.length === 0 ? empty("No row was found.") : table("Rows", rows, [["Key", "name", ({ key }) => key], ["Version", "number", ({ version }) => count(version)], ["Row", "text", ({ row }) => row]]);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      shown = notice("warn", ...prose(`Nothing was found: ${error.message}.`));
    }
    update(results, shown);
    more.hidden = last.next === null;
  };
  const showInputs = () => {
    while (chooser.nextSibling) chooser.nextSibling.remove();
    if (last.info) form.append(...inputs(last.info, by.value), submit);
  };
  by.addEventListener("change", showInputs);
  more.addEventListener("click", () => look(last.asked, last.next));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const asked = [...new FormData(form)].map(([field, value]) => /** @type {[string, string]} */ ([field, String(value)]));
    const fixed = asked.filter(([field]) => field === "eq").map(([, value]) => value);
    if (fixed.some((value, index) => value && index > 0 && !fixed[index - 1])) update(results, notice("warn", "Fill the index's fields in from the first on."));
    else look(asked, null);
  });

  const refresh = async () => {
    /** @type {TableInfo[]} */
    const all = await get("tables");
    const [info, isFirst] = [all.find((own) => own.name === name), !last.info];
    if (!info) throw new Refusal(404, "there is no such table");
    last.info = info;
    update(
      summary,
      facts({ State: state(info), Rows: count(info.rows), Memory: bytes(info.bytes), Key: info.key, Tablets: count(info.tablets), "Rows expire after": info.ttl_seconds ? duration(info.ttl_seconds) : null }),
      info.indexes.length > 0 &&
        table("Indexes", info.indexes, [
          ["Index", "name", (index) => index.name],
          ["State", "name", ({ ready, failure }) => failure ?? (ready ? badge("good", "ready") : badge("warn", "building"))],
          ["Fields", "name", ({ fields, unique }) => fields.map(({ path, type }) => `${path} (${type})`).join(", ") + (unique ? ", unique" : "")],
          ["Entries", "number", ({ entries }) => count(entries)],
        ]),
    );
    update(by, html("option", { value: "" }, "primary key"), ...info.indexes.map((index) => html("option", { value: index.name }, index.name)));
    if (isFirst) {
      showInputs();
      await look([], null);
    }
  };
  return { title: name, parts: [summary, html("h2", {}, "Rows"), form, results, html("form", {}, more)], refresh };
}
