// The lines of `console.table`.
"use strict";

const { inspect } = require("./inspect.js");

const isRecord = (row) => typeof row === "object" && row !== null;

function table(data, wanted) {
  const rows = data instanceof Map || data instanceof Set ? [...[...data].entries()] : Object.entries(data);
  const names = wanted ?? [...new Set(rows.flatMap(([, row]) => (isRecord(row) ? Object.keys(row) : [])))];
  const hasValues = rows.some(([, row]) => !isRecord(row));
  const cells = [
    ["(index)", ...names.map(String), ...(hasValues ? ["Values"] : [])],
    ...rows.map(([index, row]) => [
      `${index}`,
      ...names.map((name) => (isRecord(row) && name in row ? inspect(row[name], { depth: 0 }) : "")),
      ...(hasValues ? [isRecord(row) ? "" : inspect(row)] : []),
    ]),
  ];
  const widths = cells[0].map((_, column) => cells.reduce((most, row) => Math.max(most, row[column].length), 0));
  const rule = (left, middle, right) => left + widths.map((width) => "─".repeat(width + 2)).join(middle) + right;
  const [head, ...body] = cells.map((row) => `│ ${row.map((cell, at) => cell.padEnd(widths[at])).join(" │ ")} │`);
  return [rule("┌", "┬", "┐"), head, rule("├", "┼", "┤"), ...body, rule("└", "┴", "┘")];
}

module.exports = { table };
