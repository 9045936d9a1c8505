// Turns a step's result into JSON text, by the contract's rules.
"use strict";

const builtins = require("./builtins.js");
const { accepts, getPrototypeOf, hasOwn, indexOf, isArray, keys, slice, stringify, toWellFormed } = builtins;
const { ArrayPrototype, ObjectPrototype, Uint8Array } = builtins;
const { isError } = require("./errors.js");
const { diagnostic } = require("./wire.js");

const PIECE = 256 * 1024; // Characters that are sent at once, so a big result is never whole in memory.
const LARGEST_PLAIN = 1024 * 1024;
const BASE64_PIECE_BYTES = 3 * 65536; // A multiple of three, so that no piece but the last has padding.

// The result breaks a rule.
class Refusal {
  constructor(reason, message) {
    this.diagnostic = diagnostic(reason, message);
  }
}

// What is left of `room` if JSON.stringify is right for this value; otherwise negative.
function measurePlain(value, depth, room) {
  if (depth === 0) return -1;
  const prototype = getPrototypeOf(value);
  const names = prototype === ObjectPrototype || prototype === null ? keys(value) : null;
  const isPlain = names ? value.toJSON === undefined : prototype === ArrayPrototype && isArray(value) && !value.toJSON;
  if (!isPlain) return -1;
  const count = (names ?? value).length;
  room -= 8 * count + 2;
  for (let i = 0; i < count && room >= 0; i++) {
    const item = names ? value[names[i]] : value[i];
    if (typeof item === "string") room -= item.length;
    else if (typeof item === "number") {
      if (item - item !== 0) return -1; // It is NaN or infinite.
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

// The views of a collection, such as `map.keys()`.
const VIEWS = { __proto__: null, "[object Map Iterator]": true, "[object Set Iterator]": true, "[object Array Iterator]": true };

// Whether the value has a `toJSON` that says more than our rules do. Those of Date and Buffer don't, and one that
// was put on every object or array is a patch that the author of the result may not know of.
function hasOwnToJSON(value) {
  const { toJSON } = value;
  if (typeof toJSON !== "function" || toJSON === builtins.dateToJSON) return false;
  if (hasOwn(value, "toJSON")) return true;
  if (builtins.isView(value) && isBufferMethod(value, toJSON)) return false;
  return toJSON !== ObjectPrototype.toJSON && toJSON !== ArrayPrototype.toJSON;
}

// Asking the global `Buffer` would load it, in the isolate, for a step that has none.
function isBufferMethod(view, toJSON) {
  for (let prototype = getPrototypeOf(view); prototype; prototype = getPrototypeOf(prototype)) {
    if (hasOwn(prototype, "toJSON") && prototype.toJSON === toJSON) return hasOwn(prototype, "readUInt8");
  }
  return false;
}

// The stack is left out: it is for logs, and differs between the runtimes.
function fieldsOf(error) {
  const fields = { __proto__: null, name: error.name, message: error.message };
  for (const name of [...keys(error), "cause", "errors"]) {
    if (name !== "stack" && hasOwn(error, name)) fields[name] = error[name];
  }
  return fields;
}

function bytesOf(value) {
  if (!builtins.isView(value)) return new Uint8Array(value);
  const { buffer, byteOffset, byteLength } = builtins.typedName(value) ? builtins.typedGetters : builtins.dataViewGetters;
  return new Uint8Array(buffer(value), byteOffset(value), byteLength(value));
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

  // options: { maxBytes, maxDepth, emit(text), warn(diagnostic), toBase64(bytes), onBytes(), blobs }
  // `onBytes` is called if the whole result is bytes. `blobs`, if any, maps each Blob to its content.
  constructor(options) {
    this.#options = options;
  }

  write(value) {
    this.#value(value, { key: "", parent: null, depth: 0, holds: null });
    if (this.#text) this.#options.emit(this.#text);
  }

  #put(text) {
    // This counts characters, which are never more than the bytes. The runner counts the bytes.
    this.#size += text.length;
    if (this.#size > this.#options.maxBytes) {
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
        return this.#put(`${value}`);
      case "bigint":
        return !converted && hasOwnToJSON(value) ? this.#converted(value, place) : this.#put(`${value}`);
      case "undefined":
        return this.#put("null");
      case "object":
        return value === null ? this.#put("null") : this.#object(value, place, converted);
      default:
        return refuse(`is a ${typeof value}`, place);
    }
  }

  #converted(value, place) {
    this.#value(builtins.apply(value.toJSON, value, [`${place.key}`]), place, true);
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
    this.#options.warn(diagnostic("NON_FINITE_NUMBER", message));
  }

  #object(value, place, converted) {
    if (measurePlain(value, this.#options.maxDepth - place.depth, LARGEST_PLAIN) >= 0) {
      const text = stringify(value);
      if (indexOf(text, "\\ud") < 0) return this.#put(text); // Else it may hold half of a pair.
    }
    if (!converted && hasOwnToJSON(value)) return this.#converted(value, place);
    const isNumbers = builtins.isView(value) && !holdsBytes(value);
    if (builtins.isView(value) && !isNumbers) return this.#bytes(value, place);
    const tag = builtins.tagOf(value);
    if (tag === "[object Date]" && accepts(builtins.getTime, value)) {
      const time = builtins.getTime(value);
      if (time !== time) return this.#notFinite("an invalid date", place);
      return this.#put(`"${builtins.toISOString(value)}"`);
    }
    if (isArray(value) || isNumbers) {
      return this.#container(value, place, "[]", (add) => {
        for (let i = 0, count = value.length; i < count; i++) add(i, value[i]);
      });
    }
    if (isError(value)) return this.#fields(value, fieldsOf(value), place);
    if (tag === "[object Object]" || getPrototypeOf(value) === ObjectPrototype) {
      if (JSON.isRawJSON?.(value)) return this.#put(value.rawJSON);
      return this.#fields(value, value, place);
    }
    return this.#special(value, tag, place);
  }

  #fields(value, fields, place) {
    this.#container(value, place, "{}", (add) => {
      const names = keys(fields);
      for (let i = 0; i < names.length; i++) add(names[i], fields[names[i]]);
    });
  }

  #map(value, place) {
    const names = new builtins.Map();
    this.#container(value, place, "{}", (add) =>
      builtins.mapForEach(value, (item, key) => {
        const type = key === null ? "null" : typeof key;
        const isDate = type === "object" && accepts(builtins.toISOString, key);
        if (!isDate && (type === "object" || type === "function" || type === "symbol")) {
          refuse(`is a Map with a key of type ${typeOf(key)}`, place);
        }
        const name = isDate ? builtins.toISOString(key) : toWellFormed(`${key}`);
        if (builtins.mapGet(names, name)) refuse(`is a Map with two keys that both become ${stringify(name)}`, place);
        builtins.mapSet(names, name, true);
        add(name, item);
      }),
    );
  }

  #special(value, tag, place) {
    if (accepts(builtins.setSize, value)) {
      let index = 0;
      return this.#container(value, place, "[]", (add) => builtins.setForEach(value, (item) => add(index++, item)));
    }
    if (accepts(builtins.mapSize, value)) return this.#map(value, place);
    if (accepts(builtins.bufferLength, value) || tag === "[object SharedArrayBuffer]") return this.#bytes(value, place);
    if (this.#options.blobs?.has(value)) return this.#bytes(this.#options.blobs.get(value), place);
    if (tag in VIEWS) return this.#value([...value], place);
    for (let i = 0; i < builtins.unboxers.length; i++) {
      if (accepts(builtins.unboxers[i], value)) return this.#value(builtins.unboxers[i](value), place);
    }
    return refuse(`is of type ${typeOf(value)}${tag === "[object Promise]" ? ", which the code must await" : ""}`, place);
  }

  #bytes(value, place) {
    if (!place.parent) this.#options.onBytes();
    const bytes = bytesOf(value);
    const { buffer, byteOffset, byteLength } = builtins.typedGetters;
    const size = byteLength(bytes);
    this.#put('"');
    for (let at = 0; at < size; at += BASE64_PIECE_BYTES) {
      const length = size - at < BASE64_PIECE_BYTES ? size - at : BASE64_PIECE_BYTES;
      this.#put(this.#options.toBase64(new Uint8Array(buffer(bytes), byteOffset(bytes) + at, length)));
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
