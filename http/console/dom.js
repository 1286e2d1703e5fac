// Making and updating elements. Text only ever becomes text nodes, so nothing that a user has stored is markup.

const ROWS_MAX = 300;

/** @typedef {Node | string | null | false} Child */

/** @template {Element} E @param {E} made @param {Record<string, string | number>} attributes @param {Child[]} children */
function filled(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children.filter((child) => child !== null && child !== false));
  return made;
}

/** @template {keyof HTMLElementTagNameMap} T @param {T} tag @param {Record<string, string | number>} attributes @param {Child[]} children */
export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Record<string, string | number>} attributes @param {Child[]} children */
export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Changes only what differs, so focus, selection and scrolling stay. @param {Element} parent @param {Child[]} children */
export function update(parent, ...children) {
  const wanted = [...html("div", {}, ...children).childNodes];
  [...parent.childNodes].slice(wanted.length).forEach((extra) => extra.remove());
  wanted.forEach((next, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(next);
    else if (old.isEqualNode(next)) return;
    else if (old instanceof Element && next instanceof Element && old.tagName === next.tagName) {
      for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of next.attributes) old.setAttribute(name, value);
      update(old, ...next.childNodes);
    } else old.replaceWith(next);
  });
}

/** @param {string} page @param {string} name */
export const link = (page, name) => html("a", { href: `#/${page}/${encodeURIComponent(name)}` }, name);

/** @param {"good" | "warn" | "bad"} tone @param {string} text */
export const badge = (tone, text) => html("span", { class: `badge ${tone}` }, text);

/** Shows what stands between backticks in a message as code. @param {string} text */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));

/** @param {"warn" | "bad"} tone @param {Child[]} children */
export const notice = (tone, ...children) => html("div", { class: `notice ${tone}` }, html("p", {}, ...children));

/** What to do when there is nothing to show. @param {string} text @param {string[]} commands */
export const empty = (text, ...commands) =>
  html("div", { class: "card empty" }, html("p", {}, text), commands.length > 0 && html("pre", {}, commands.join("\n")));

/** @param {Record<string, Child>} all */
export function facts(all) {
  const shown = Object.entries(all).filter(([, value]) => value);
  return html("dl", { class: "facts" }, ...shown.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));
}

/** @param {string} name @param {Element} control */
export const field = (name, control) => html("label", {}, name, control);

/** A region that the keyboard can scroll. @param {string} name @param {Element} content */
export const scrolling = (name, content) => html("div", { class: "card scroll", role: "region", "aria-label": name, tabindex: 0 }, content);

/** Each column is a head, a class and a cell. @template T @param {string} name @param {T[]} items @param {[string, string, (item: T) => Child][]} columns */
export function table(name, items, columns) {
  const head = html("tr", {}, ...columns.map(([title, kind]) => html("th", { class: kind === "number" ? kind : "", scope: "col" }, title)));
  const rows = items.slice(0, ROWS_MAX).map((item) => html("tr", {}, ...columns.map(([title, kind, cell]) => html("td", { class: kind, "data-title": title }, cell(item)))));
  return html(
    "div",
    {},
    scrolling(name, html("table", {}, html("thead", {}, head), html("tbody", {}, ...rows))),
    items.length > ROWS_MAX && html("p", { class: "faint" }, `These are the first ${ROWS_MAX} of ${items.length}.`),
  );
}

/**
 * A page with a list that can be filtered by name.
 * @template {{ name: string }} T @param {string} title @param {() => Promise<T[]>} load @param {(items: T[]) => Node} show @param {() => Node} advice
 * @returns {Page}
 */
export function listPage(title, load, show, advice) {
  const [input, list] = [html("input", { type: "search" }), html("div")];
  const form = html("form", { role: "search", hidden: "" }, field("Filter by name", input));
  /** @type {T[]} */
  let all = [];
  const draw = () => {
    const found = all.filter(({ name }) => name.toLowerCase().includes(input.value.toLowerCase()));
    form.hidden = all.length === 0;
    update(list, found.length > 0 ? show(found) : all.length > 0 ? empty("No name has that in it.") : advice());
  };
  input.addEventListener("input", draw);
  form.addEventListener("submit", (event) => event.preventDefault());
  const refresh = async () => {
    all = await load();
    draw();
  };
  return { title, parts: [form, list], refresh };
}
