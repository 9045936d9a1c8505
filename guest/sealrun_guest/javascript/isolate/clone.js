// `structuredClone`, by V8's own serializer, as in Node.
const { web } = require("./globals.js");
const host = require("./host.js");

// To V8, the web's classes are ordinary ones, whose instances it copies as plain objects.
const copiers = new Map();
const keepWhenCloned = (Class, copy) => copiers.set(Class, copy);

const refusal = (message) => new web.DOMException(message, "DataCloneError");

// Walks a value and V8's copy of it side by side, and puts proper copies in place of those plain objects.
function restore(original, copy, restored) {
  if (typeof original !== "object" || original === null || typeof copy !== "object" || ArrayBuffer.isView(original)) return copy;
  if (restored.has(original)) return restored.get(original);
  for (const [Class, copyOf] of copiers) {
    if (original instanceof Class) return restored.set(original, copyOf(original)).get(original);
  }
  restored.set(original, copy);
  if (copy instanceof Map || copy instanceof Set) {
    const originals = [...original.entries()];
    const copies = [...copy.entries()];
    copy.clear();
    copies.forEach((entry, at) => {
      const [key, value] = entry.map((part, side) => restore(originals[at]?.[side], part, restored));
      if (copy instanceof Map) copy.set(key, value);
      else copy.add(value);
    });
    return copy;
  }
  for (const key of Object.keys(copy)) {
    // A getter has run once already, and must not run again.
    const value = restore(Object.getOwnPropertyDescriptor(original, key)?.value, copy[key], restored);
    if (typeof value === "object") Object.defineProperty(copy, key, { value });
  }
  return copy;
}

function transferList(options) {
  const buffers = [...(options?.transfer ?? [])];
  if (!buffers.every((buffer) => buffer instanceof ArrayBuffer)) throw new TypeError("Found invalid object in transferList");
  if (buffers.some((buffer) => buffer.detached)) throw refusal("An ArrayBuffer is detached and could not be cloned");
  if (new Set(buffers).size < buffers.length) throw refusal("Transfer list contains duplicate ArrayBuffer");
  return buffers;
}

function structuredClone(value, options = undefined) {
  if (arguments.length === 0) throw new TypeError("The value argument must be specified");
  const transferred = transferList(options);
  const request = [value];
  const isCloned = host.clone(request);
  const [outcome] = request;
  if (!isCloned) throw /(could not|cannot) be cloned/.test(outcome?.message) ? refusal(outcome.message) : outcome;
  for (const buffer of transferred) buffer.transfer(0);
  return copiers.size ? restore(value, outcome, new Map()) : outcome;
}

module.exports = { keepWhenCloned, structuredClone };
