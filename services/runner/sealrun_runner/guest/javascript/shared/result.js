// Turns a step's result into JSON text, by the contract's rules.
"use strict";

const builtins = require("./builtins.js");
const { accepts, getPrototypeOf, hasOwn, indexOf, isArray, keys, slice, stringify, toWellFormed } = builtins;
const { ArrayPrototype, ObjectPrototype, Uint8Array } = builtins;

const PIECE = 256 * 1024; // Characters that are sent at once, so a big result is never whole in memory.
const LARGEST_PLAIN = 1024 * 1024;

// The result breaks a rule.
class Refusal {
  constructor(reason, message) {
    this.fault = { __proto__: null, reason, message };
  }
}

// What is left of `room` if JSON.stringify is right for this value; otherwise negative.
function measurePlain(value, depth, room) {
  if (depth === 0) return -1;
  const prototype = getPrototypeOf(value);
  const names = prototype === ObjectPrototype || prototype === null ? keys(value) : null;
  if (names ? value.toJSON !== undefined : prototype !== ArrayPrototype || !isArray(value) || value.toJSON) return -1;
  const count = (names ?? value).length;
  room -= 8 * count + 2;
  for (let i = 0; i < count && room >= 0; i++) {
    const item = names ? value[names[i]] : value[i];
    if (typeof item === "string") room -= item.length;
    else if (typeof item === "number") {
      if (item - item !== 0) return -1;
    } else if (typeof item === "object") {
      if (item !== null) room = measurePlain(item, depth - 1, room);
    } else if (typeof item !== "boolean" && item !== undefined) return -1;
  }
  return room;
}

// Other typed arrays, such as a Float32Array, are lists of numbers.
function holdsBytes(view) {
  const name = builtins.typedName(view);
  return name === undefined || name === "Uint8Array" || name === "Uint8ClampedArray";
}

function bytesOf(value) {
  if (!builtins.isView(value)) return new Uint8Array(value);
  const parts = builtins.typedName(value) ? builtins.typedParts : builtins.viewParts;
  return new Uint8Array(parts[0](value), parts[1](value), parts[2](value));
}

function typeOf(value) {
  if (typeof value !== "object") return typeof value;
  const tag = slice(builtins.tagOf(value), 8, -1);
  const name = value?.constructor?.name;
  return typeof name === "string" && name && name !== "Object" ? name : tag;
}

function isIdentifier(key) {
  for (let i = 0; i < key.length; i++) {
    const c = key[i];
    const isLetter = (c >= "a" && c <= "z") || (c >= "A" && c <= "Z") || c === "_" || c === "$";
    if (!isLetter && !(i > 0 && c >= "0" && c <= "9")) return false;
  }
  return key !== "";
}

// A place in the result is { key, parent, depth }, and has `holds` while a container there is written.
function pathOf(place) {
  if (!place.parent) return "result";
  const { key } = place;
  return pathOf(place.parent) + (typeof key === "string" && isIdentifier(key) ? `.${key}` : `[${stringify(key)}]`);
}

function refuse(what, place) {
  throw new Refusal("UNSERIALIZABLE_RESULT", `The result can't be JSON: ${pathOf(place)} ${what}.`);
}

class Writer {
  #text = "";
  #size = 0;
  #warned = false;
  #options;

  // options: { maxBytes, maxDepth, emit(text), warn(fault), toBase64(bytes) }
  constructor(options) {
    this.#options = options;
  }

  write(value) {
    this.#value(value, { key: "", parent: null, depth: 0, holds: null });
    if (this.#text) this.#options.emit(this.#text);
  }

  #put(text) {
    // Characters, so never more than the bytes; the runner counts those.
    if ((this.#size += text.length) > this.#options.maxBytes) {
      throw new Refusal("RESULT_TOO_LARGE", `The result is over the limit of ${this.#options.maxBytes} bytes.`);
    }
    this.#text += text;
    if (this.#text.length >= PIECE) {
      this.#options.emit(this.#text);
      this.#text = "";
    }
  }

  #value(value, place, converted = false) {
    switch (typeof value) {
      case "string":
        return this.#string(value);
      case "number":
        return value - value === 0 ? this.#put(`${value}`) : this.#notFinite(`${value}`, place);
      case "boolean":
      case "bigint":
        return this.#put(`${value}`);
      case "undefined":
        return this.#put("null");
      case "object":
        return value === null ? this.#put("null") : this.#object(value, place, converted);
      default:
        return refuse(`is a ${typeof value}`, place);
    }
  }

  #string(text) {
    if (text.length <= PIECE) return this.#put(stringify(toWellFormed(text)));
    this.#put('"');
    for (let start = 0, end; start < text.length; start = end) {
      end = start + PIECE;
      if ((builtins.charCodeAt(text, end - 1) & 0xfc00) === 0xd800) end--; // Keep a pair together.
      this.#put(slice(stringify(toWellFormed(slice(text, start, end))), 1, -1));
    }
    this.#put('"');
  }

  #notFinite(what, place) {
    this.#put("null");
    if (this.#warned) return;
    this.#warned = true;
    const message = `${pathOf(place)} is ${what}, which JSON can't hold; it and any like it became null.`;
    this.#options.warn({ __proto__: null, reason: "NON_FINITE_NUMBER", message });
  }

  #object(value, place, converted) {
    if (measurePlain(value, this.#options.maxDepth - place.depth, LARGEST_PLAIN) >= 0) {
      const text = stringify(value);
      if (indexOf(text, "\\ud") < 0) return this.#put(text); // Else it may hold half of a pair.
    }
    const isNumbers = builtins.isView(value) && !holdsBytes(value);
    if (builtins.isView(value) && !isNumbers) return this.#bytes(value);
    const tag = builtins.tagOf(value);
    if (tag === "[object Date]" && accepts(builtins.getTime, value)) {
      const time = builtins.getTime(value);
      if (time !== time) return this.#notFinite("an invalid date", place);
      return this.#put(`"${builtins.toISOString(value)}"`);
    }
    const { toJSON } = value;
    const isPatch = toJSON === ObjectPrototype.toJSON || toJSON === ArrayPrototype.toJSON;
    if (typeof toJSON === "function" && !converted && (!isPatch || hasOwn(value, "toJSON"))) {
      return this.#value(builtins.apply(toJSON, value, [`${place.key}`]), place, true);
    }
    if (isArray(value) || isNumbers) {
      return this.#container(value, place, "[]", (add) => {
        for (let i = 0, count = value.length; i < count; i++) add(i, value[i]);
      });
    }
    const prototype = getPrototypeOf(value);
    if (tag === "[object Object]" || prototype === ObjectPrototype) {
      return this.#container(value, place, "{}", (add) => {
        const names = keys(value);
        for (let i = 0; i < names.length; i++) add(names[i], value[names[i]]);
      });
    }
    return this.#special(value, place);
  }

  #special(value, place) {
    if (accepts(builtins.setSize, value)) {
      let index = 0;
      return this.#container(value, place, "[]", (add) => builtins.setForEach(value, (item) => add(index++, item)));
    }
    if (accepts(builtins.mapSize, value)) {
      return this.#container(value, place, "{}", (add) =>
        builtins.mapForEach(value, (item, key) => {
          const type = key === null ? "null" : typeof key;
          if (type === "object" || type === "function" || type === "symbol") {
            refuse(`is a Map with a key of type ${typeOf(key)}`, place);
          }
          add(`${key}`, item);
        }),
      );
    }
    if (accepts(builtins.bufferLength, value)) return this.#bytes(value);
    for (let i = 0; i < builtins.unboxers.length; i++) {
      if (accepts(builtins.unboxers[i], value)) return this.#value(builtins.unboxers[i](value), place);
    }
    return refuse(`is of type ${typeOf(value)}`, place);
  }

  #bytes(value) {
    const bytes = bytesOf(value);
    const { typedParts } = builtins;
    const size = typedParts[2](bytes);
    const step = 3 * 65536;
    this.#put('"');
    for (let at = 0; at < size; at += step) {
      const length = size - at < step ? size - at : step;
      this.#put(this.#options.toBase64(new Uint8Array(typedParts[0](bytes), typedParts[1](bytes) + at, length)));
    }
    this.#put('"');
  }

  #container(value, place, brackets, list) {
    for (let outer = place.parent; outer; outer = outer.parent) {
      if (outer.holds === value) refuse(`is a circular reference to ${pathOf(outer)}, of type ${typeOf(value)}`, place);
    }
    const { maxDepth } = this.#options;
    if (place.depth >= maxDepth) {
      throw new Refusal("RESULT_TOO_DEEP", `The result is nested more than ${maxDepth} levels deep.`);
    }
    place.holds = value;
    const named = brackets === "{}";
    let isFirst = true;
    this.#put(brackets[0]);
    list((key, item) => {
      if (named && item === undefined) return;
      if (!isFirst) this.#put(",");
      isFirst = false;
      if (named) {
        this.#string(key);
        this.#put(":");
      }
      this.#value(item, { key, parent: place, depth: place.depth + 1, holds: null });
    });
    this.#put(brackets[1]);
  }
}

module.exports = { Refusal, Writer };
