// The variables that a step finds around its code.
"use strict";

const { hasOwn, keys, parse } = require("./builtins.js");

const RESERVED = `arguments await break case catch class const continue debugger default delete do else enum eval
export extends false finally for function if implements import in instanceof interface let new null package private
protected public return static super switch this throw true try typeof var void while with yield`;
const reserved = { __proto__: null };
for (const word of RESERVED.split(/\s/)) reserved[word] = true;

function isIdentifier(name) {
  for (let i = 0; i < name.length; i++) {
    const c = name[i];
    if (c > "\x7f") return /^[\p{ID_Start}$_][\p{ID_Continue}$\u200c\u200d]*$/u.test(name); // Slow to compile.
    const isLetter = (c >= "a" && c <= "z") || (c >= "A" && c <= "Z") || c === "_" || c === "$";
    if (!isLetter && !(i > 0 && c >= "0" && c <= "9")) return false;
  }
  return name !== "";
}

// Whether the JSON text holds an integer that does not come back the same from a JavaScript number.
function rounds(json) {
  if (json.length < 16 || !/\d\d\d\d\d\d\d\d\d/.test(json)) return false; // Spelt out, V8 skips ahead.
  const digits = /\d{16,}/g;
  let outside = 0; // An offset that is known to be outside any string.
  for (let match; (match = digits.exec(json)); ) {
    const start = match.index;
    if (/[.eE]/.test(json.charAt(digits.lastIndex)) || /[.eE][+-]?$/.test(json.slice(Math.max(0, start - 2), start))) continue;
    const number = Number(match[0]);
    if (`${number}` === match[0] && `${BigInt(number)}` === match[0]) continue;
    for (let quote; outside <= start && (quote = json.indexOf('"', outside)) >= 0 && quote < start; ) {
      outside = endOfString(json, quote);
    }
    if (outside <= start) return true;
    digits.lastIndex = outside;
  }
  return false;
}

function endOfString(json, quote) {
  for (;;) {
    quote = json.indexOf('"', quote + 1);
    if (quote < 0) return json.length;
    let escapes = 0;
    while (json[quote - 1 - escapes] === "\\") escapes++;
    if (escapes % 2 === 0) return quote + 1;
  }
}

function parseChecked(json, written, line, warn) {
  const value = parse(json);
  if (rounds(json)) {
    const message = `An integer in ${written} is too large for a JavaScript number and was rounded. Pass it as a string.`;
    warn({ __proto__: null, reason: "INTEGER_ROUNDED", message, line });
  }
  return value;
}

// Returns { name: value }. `nextText()` gives the inputs, then each value; `scope` has a runtime's own names.
function bind(header, nextText, warn, scope) {
  const params = parseChecked(nextText(), "the inputs", 0, warn);
  for (let i = 0; i < header.values.length; i++) {
    const { identifier, written, line, is_json: isJson } = header.values[i];
    scope[identifier] = isJson ? parseChecked(nextText(), written, line, warn) : nextText();
  }
  scope.params = params;
  scope.environmentVariables = header.secrets;
  if (header.dialect === "tool") {
    scope.args = params;
    const names = keys(params);
    for (let i = 0; i < names.length; i++) {
      const name = names[i];
      const isTaken = name in scope || name in reserved || hasOwn(globalThis, name) || name.startsWith("__sealrun_");
      // Of very many names, which would be slow to declare, only those that the code mentions.
      const isWanted = i < 1000 || header.source.includes(name);
      if (!isTaken && isIdentifier(name) && isWanted) scope[name] = params[name];
    }
  }
  return scope;
}

module.exports = { bind, parseChecked };
