// JSON whose integers keep their digits.
//
// In what a step is given (inputs, references and stored values), an integer is a BigInt if a number would change
// it. `JSON.parse` gives a BigInt for those same integers and no others, so an id survives a round trip through text,
// while code that is right in plain Node stays right. `JSON.stringify` writes any BigInt as its digits.
"use strict";

const { apply, defineProperty, indexOf, keys, parse, stringify } = require("./builtins.js");

const BigIntPrototype = BigInt.prototype;
const JSONObject = JSON;
const tryToDefine = Reflect.defineProperty;

// The keys are the digits, with any sign, of each integer that the step was given as a BigInt.
const givenIntegers = { __proto__: null };

// Node 20 can neither see a number's source nor write raw JSON, so the digits travel in a string with this prefix.
const newTag = () => `bigint${Math.random()}${Math.random()}:`.replaceAll(".", "");

function endOfString(json, quote) {
  for (;;) {
    quote = json.indexOf('"', quote + 1);
    if (quote < 0) return json.length;
    let escapes = 0;
    while (json[quote - 1 - escapes] === "\\") escapes++;
    if (escapes % 2 === 0) return quote + 1;
  }
}

// The start and end of each integer whose digits a JavaScript number would change.
function longIntegers(json) {
  const found = [];
  if (json.length < 16 || !/\d\d\d\d\d\d\d\d\d/.test(json)) return found; // V8 scans faster for this than for \d{9}.
  const digits = /\d{16,}/g;
  let outside = 0; // An offset that is known to be outside any string.
  let quote = json.indexOf('"');
  for (let match; (match = digits.exec(json)); ) {
    const start = match.index;
    if (/[.eE]/.test(json.charAt(digits.lastIndex)) || /[.eE][+-]?$/.test(json.slice(Math.max(0, start - 2), start))) continue;
    if (`${Number(match[0])}` === match[0]) continue;
    for (; quote >= 0 && quote < start; quote = json.indexOf('"', outside)) outside = endOfString(json, quote);
    if (outside > start) digits.lastIndex = outside;
    else found.push([json[start - 1] === "-" ? start - 1 : start, digits.lastIndex]);
  }
  return found;
}

// Parses a value that the step is given. Until one has a long integer, `JSON.parse` is the language's own.
function parseGiven(json) {
  const integers = longIntegers(json);
  if (integers.length === 0) return parse(json);
  for (const [start, end] of integers) givenIntegers[json.slice(start, end)] = true;
  // A stored value is read while the step runs, and by then the step may have replaced `parse` or frozen `JSON`.
  if (JSONObject.parse === parse) tryToDefine(JSONObject, "parse", { __proto__: null, value: exact.parse });
  return parseWithBigInts(json, integers);
}

function parseWithBigInts(json, integers) {
  const tag = newTag();
  let tagged = "";
  let done = 0;
  for (const [start, end] of integers) {
    tagged += `${json.slice(done, start)}"${tag}${json.slice(start, end)}"`;
    done = end;
  }
  const revive = (_, value) => (typeof value === "string" && value.startsWith(tag) ? BigInt(value.slice(tag.length)) : value);
  return parse(tagged + json.slice(done), revive);
}

// Applies a reviver as `JSON.parse` does. The language's own pass would show it tags in place of BigInts.
function revived(holder, key, reviver) {
  const value = holder[key];
  if (typeof value === "object" && value !== null) {
    for (const name of keys(value)) {
      const item = revived(value, name, reviver);
      if (item === undefined) delete value[name];
      else value[name] = item;
    }
  }
  return apply(reviver, holder, [key, value]);
}

const untagged = (text, tag) => text?.replace(new RegExp(`"${tag}(-?\\d+)"`, "g"), "$1");

// The code's replacer sees each BigInt first, as many turn it into a string.
function stringifyWithReplacer(value, replacer, space) {
  let tag;
  function replace(key, item) {
    const replaced = apply(replacer, this, [key, item]);
    return typeof replaced === "bigint" ? `${(tag ??= newTag())}${replaced}` : replaced;
  }
  const text = stringify(value, replace, space);
  return tag ? untagged(text, tag) : text;
}

function stringifyWithBigInts(value, names, space) {
  const tag = newTag();
  function toJSON() {
    return `${tag}${this}`;
  }
  defineProperty(BigIntPrototype, "toJSON", { __proto__: null, value: toJSON, configurable: true });
  try {
    // A `toJSON` of the code's may return a BigInt, which only a replacer sees.
    return untagged(Array.isArray(names) ? stringify(value, names, space) : stringifyWithReplacer(value, (_, item) => item, space), tag);
  } finally {
    delete BigIntPrototype.toJSON;
  }
}

const exact = {
  parse(text, reviver) {
    const json = `${text}`;
    const hasReviver = typeof reviver === "function";
    // A reviver with a third parameter reads each number's digits for itself.
    if (hasReviver && reviver.length > 2) return parse(json, reviver);
    const integers = longIntegers(json).filter(([start, end]) => json.slice(start, end) in givenIntegers);
    if (integers.length === 0) return parse(json, reviver);
    parse(json); // Tags would move a syntax error's position, or hide the error.
    const value = parseWithBigInts(json, integers);
    return hasReviver ? revived({ "": value }, "", reviver) : value;
  },

  stringify(value, replacer, space) {
    if (typeof replacer === "function") return stringifyWithReplacer(value, replacer, space);
    try {
      return stringify(value, replacer, space);
    } catch (error) {
      const isBigInt = error instanceof TypeError && indexOf(error.message, "serialize a BigInt") >= 0;
      if (!isBigInt || "toJSON" in BigIntPrototype) throw error;
      return stringifyWithBigInts(value, replacer, space);
    }
  },
};

function install() {
  defineProperty(JSON, "stringify", { __proto__: null, value: exact.stringify });
}

module.exports = { install, parseGiven, stringifyExactly: exact.stringify };
