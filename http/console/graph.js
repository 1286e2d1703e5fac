// Draws a graph from the top down, each box below all that feed it.

import { svg } from "./dom.js";
import { shortened, sum } from "./format.js";

const [WIDTH, LINE, GAP_X, GAP_Y, MARGIN] = [300, 17, 28, 30, 16];
const LETTERS_MAX = 40;

/** @typedef {{ name: string, inputs: string[], lines: string[], tone: string }} Box */

/** @param {Box[]} boxes */
function rowsOf(boxes) {
  /** @type {Box[][]} */
  const rows = [];
  /** @type {Map<string, number>} */
  const columns = new Map();
  for (let left = boxes; left.length > 0; left = left.filter(({ name }) => !columns.has(name))) {
    const row = left.filter(({ inputs }) => inputs.every((input) => columns.has(input)));
    /** @param {Box} box */
    const pull = ({ inputs }) => sum(inputs.map((input) => columns.get(input) ?? 0)) / (inputs.length || 1);
    row.sort((one, other) => pull(one) - pull(other)).forEach(({ name }, index) => columns.set(name, index - (row.length - 1) / 2));
    rows.push(row);
  }
  return rows;
}

/** The graph must have no circle. @param {string} label @param {Box[]} boxes */
export function graph(label, boxes) {
  const rows = rowsOf(boxes);
  const width = Math.max(...rows.map((row) => row.length)) * (WIDTH + GAP_X) + 2 * (MARGIN + GAP_X);
  /** @type {Map<string, { x: number, bottom: number, depth: number }>} */
  const places = new Map();
  const [edges, shapes] = [svg("g"), svg("g")];
  let top = MARGIN;
  for (const [depth, row] of rows.entries()) {
    const height = LINE * (1 + Math.max(...row.map(({ lines }) => lines.length))) + 16;
    for (const [index, { name, inputs, lines, tone }] of row.entries()) {
      const x = width / 2 + (index - (row.length - 1) / 2) * (WIDTH + GAP_X);
      places.set(name, { x, bottom: top + height, depth });
      for (const from of inputs.flatMap((input) => places.get(input) ?? [])) {
        // An edge that passes a row goes round its boxes.
        const side = from.x >= width / 2 ? width - MARGIN : MARGIN;
        const detour = depth - from.depth > 1 ? `v${GAP_Y / 3}H${side}V${top - (2 * GAP_Y) / 3}H${x + Math.sign(side - x) * (WIDTH / 3)}V${top}` : `C${from.x} ${top - 8} ${x} ${top - GAP_Y} ${x} ${top}`;
        edges.append(svg("path", { d: `M${from.x} ${from.bottom}${detour}m-4 -7l4 7l4 -7` }));
      }
      const left = x - WIDTH / 2;
      const texts = [name, ...lines].map((text, line) => svg("text", { x: left + 12, y: top + 21 + LINE * line, class: line ? "" : "title" }, shortened(text, line ? LETTERS_MAX : LETTERS_MAX - 8)));
      shapes.append(svg("g", { class: tone }, svg("title", {}, [name, ...lines].join("\n")), svg("rect", { x: left, y: top, width: WIDTH, height, rx: 8 }), ...texts));
    }
    top += height + GAP_Y;
  }
  const [height, kind] = [top - GAP_Y + MARGIN, width < 2 * WIDTH ? "graph slim" : "graph"];
  return svg("svg", { class: kind, width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label }, edges, shapes);
}
