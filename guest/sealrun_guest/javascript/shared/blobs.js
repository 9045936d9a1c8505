// Reads the Blobs in a result ahead of its writing.
"use strict";

const { isView, tagOf } = require("./builtins.js");

// Gives a Map from each Blob or File to its bytes, or nothing if there is none.
async function readBlobs(result) {
  let blobs;
  // A Set's iterator also reaches what is added on the way.
  const objects = new Set([result]);
  function add(item) {
    if (typeof item === "object" && item !== null && !isView(item)) objects.add(item);
  }
  for (const object of objects) {
    const tag = tagOf(object);
    if (tag === "[object Blob]" || tag === "[object File]") (blobs ??= new Map()).set(object, await object.arrayBuffer());
    else if (Array.isArray(object) || object instanceof Map || object instanceof Set) object.forEach(add);
    else if (tag === "[object Object]" && !object.toJSON) {
      // Getters are left for the writer to call.
      for (const name of Object.keys(object)) add(Object.getOwnPropertyDescriptor(object, name).value);
    }
  }
  return blobs;
}

module.exports = { readBlobs };
