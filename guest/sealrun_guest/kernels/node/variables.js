// The session's top-level names. The compiler turns each declaration into an assignment to one of them.
"use strict";

const { Script } = require("node:vm");

// Most names are plain globals. One that Node or the dialect also has, such as `URL` or `params`, must not change
// for packages, so it lives here. Steps see these through `with`, which is slow, and so used only if there are any.
const shadowing = { __proto__: null };
const globals = new Set();

// `supplied` has the names that the dialect gives to the step.
function declare(names, supplied) {
  for (const name of names) {
    if (globals.has(name) || name in shadowing) continue;
    if (name in supplied || name in globalThis) {
      shadowing[name] = name in supplied ? supplied[name] : globalThis[name];
    } else {
      globals.add(name);
      globalThis[name] = undefined;
    }
  }
}

// Gives the step's async function. Its values are those of a closure, so its functions keep them.
function compile(source, supplied, filename) {
  const declared = /__sealrun_declare\((\[[^\]]*\])\)/.exec(source);
  if (declared) declare(JSON.parse(declared[1]), supplied);
  const scope = { ...supplied, __sealrun_declare: (names) => declare(names, supplied) };
  const names = Object.keys(scope);
  const opening = Object.keys(shadowing).length ? "with(this)" : "";
  // Only names, each a checked identifier, are put into the source.
  const wrapped = `(function([${names.join()}]){${opening}return async function(){\n${source}\n}})`;
  const outer = new Script(wrapped, { filename, lineOffset: -1 }).runInThisContext();
  return outer.call(shadowing, Object.values(scope));
}

module.exports = { compile };
