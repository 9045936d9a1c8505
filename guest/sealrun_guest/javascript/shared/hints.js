// A sentence to add to an error's message, for the slips whose fix can be guessed.
"use strict";

const NAMES_FOR_INPUTS = ["data", "args", "input", "inputs", "param", "parameters", "event", "$input", "$json"];
const MOST_CANDIDATES = 5000;
const LONGEST_NAME = 64;
// Comments, strings and properties are matched only to be passed over.
const WORDS = /\/\/.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|(?<!\.)\.[\w$]+|([\p{ID_Start}$_][\p{ID_Continue}$]*)/gu;
const KEYWORDS = /^(?:a(?:sync|wait)|break|c(?:ase|atch|lass|onst)|do|else|f(?:inally|or)|i[fn]|let|new|of|return|try|var|while)$/;

const isObject = (value) => typeof value === "object" && value !== null;

// Counts insertions, removals, changes and swaps of neighbours.
function distance(a, b) {
  const rows = [Array.from({ length: b.length + 1 }, (_, j) => j)];
  for (let i = 1; i <= a.length; i++) {
    const row = (rows[i] = [i]);
    for (let j = 1; j <= b.length; j++) {
      row[j] = Math.min(rows[i - 1][j] + 1, row[j - 1] + 1, rows[i - 1][j - 1] + (a[i - 1] === b[j - 1] ? 0 : 1));
      if (i > 1 && j > 1 && a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1]) row[j] = Math.min(row[j], rows[i - 2][j - 2] + 1);
    }
  }
  return rows[a.length][b.length];
}

function nearest(name, candidates) {
  let best;
  let allowed = Math.min(3, Math.floor(name.length / 3));
  for (const candidate of candidates.slice(0, MOST_CANDIDATES)) {
    if (candidate === name || Math.abs(candidate.length - name.length) > allowed) continue;
    const found = distance(name.toLowerCase(), candidate.toLowerCase());
    if (found > allowed) continue;
    best = candidate;
    allowed = found - 1;
  }
  return best;
}

function forUnknownName(name, { source, inputNames = [] }) {
  if (name.length > LONGEST_NAME) return "";
  if (inputNames.includes(name)) return `Did you mean params.${name}?`;
  if (NAMES_FOR_INPUTS.includes(name)) return "The step's inputs are in 'params'.";
  const written = new Set(Array.from(source.matchAll(WORDS), (match) => match[1]));
  const own = [...written].filter((word) => word && !word.startsWith("__s") && !KEYWORDS.test(word));
  const supplied = ["params", "environmentVariables", "true", "false", "null", ...Object.getOwnPropertyNames(globalThis)];
  const variable = nearest(name, [...own, ...supplied]);
  if (variable) return `Did you mean '${variable}'?`;
  const input = nearest(name, inputNames);
  return input ? `Did you mean params.${input}?` : "";
}

// A model often wraps the JSON that it was asked for.
function forInvalidJson(message, { givenValues = [] }) {
  const inputs = givenValues.flatMap((each) => (typeof each === "object" && each ? Object.values(each) : [each]));
  const some = (pattern) => inputs.some((each) => typeof each === "string" && pattern.test(each));
  if (message.startsWith("Unexpected token '`'") || some(/^\s*```/m)) {
    return "The text may be in a Markdown code fence (```): take the fence off before parsing.";
  }
  if (message.startsWith("Unexpected token '/'") || some(/^\s*[[{][^]*?[\s,[{]\/[/*]/)) {
    return "The text may have comments, which JSON doesn't allow.";
  }
  return "";
}

// V8 names the field that was read from `undefined`, but not the one before it, where the slip is.
function forMissingField(field, { source, givenValues = [], values }, line) {
  const roots = new Map([["params", givenValues[0]], ...values.map(({ identifier }, i) => [identifier, givenValues[i + 1]])]);
  const code = source.split("\n")[line - 1] ?? "";
  for (const [chain] of code.matchAll(/(?<![\w$.])[\w$]+(?:\.[\w$]+)+/g)) {
    const [root, ...path] = chain.split(".");
    let holder = roots.get(root);
    while (isObject(holder) && path[0] in holder) holder = holder[path.shift()];
    if (!isObject(holder) || path[1] !== field || path[0].length > LONGEST_NAME) continue;
    const near = nearest(path[0], Object.keys(holder));
    if (near) return `There is no field '${path[0]}'. Did you mean '${near}'?`;
  }
  return "";
}

function forTypeError(message, program, line) {
  if (/^Cannot (?:mix BigInt|convert a BigInt)/.test(message)) {
    return "An integer too long for a number is a BigInt: use BigInt(x) on the other operand, or Number(x) to round it.";
  }
  const read = /^Cannot read properties of undefined \(reading '(.*)'\)$/.exec(message);
  return read ? forMissingField(read[1], program, line) : "";
}

// `program` has the step's source, the names of its inputs, and the values that it was given.
function hintFor(type, message, program, line) {
  if (type === "TypeError") return forTypeError(message, program, line);
  const unknown = type === "ReferenceError" && /^(\S+) is not defined$/.exec(message);
  if (unknown) return forUnknownName(unknown[1], program);
  return type === "SyntaxError" && message.includes("JSON") ? forInvalidJson(message, program) : "";
}

module.exports = { hintFor };
