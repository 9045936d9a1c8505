// `require` and `import` for a step: what it installed itself comes first, then its image's packages.
"use strict";

const { existsSync } = require("node:fs");
const Module = require("node:module");
const { join } = require("node:path");
const { isModuleNamespaceObject } = require("node:util").types;
const errors = require("../shared/errors.js");
const { watchSockets } = require("./sockets.js");

const PINNED = /^((?:@[^/@]+\/)?[^/@.][^/@]*)@[^/]+/;
const PACKAGE = /^(?:@[^/]+\/)?[^/.][^/]*/;

// Much code leaves out a path's `.js`, or that it is JSON, as bundlers allow.
const REQUIRABLE = /^ERR_(MODULE_NOT_FOUND|UNSUPPORTED_DIR_IMPORT|IMPORT_(ATTRIBUTE|ASSERTION_TYPE)_MISSING)$/;

const unpinned = (specifier) => `${specifier}`.replace(PINNED, "$1");

// `import()` ignores NODE_PATH, and looks only above the file that calls it.
function importerAt(filename) {
  const module = new Module(filename);
  module._compile("module.exports = (specifier, options) => import(specifier, options);", filename);
  return module.exports;
}

// Node finds only some of a CommonJS module's names.
function namespaceOf(exports, found) {
  if (isModuleNamespaceObject(exports)) return exports;
  const namespace = { __proto__: null, ...found, default: exports };
  if (Object(exports) !== exports || Array.isArray(exports)) return namespace;
  for (const name of Object.keys(exports)) {
    if (name in namespace || name === "then") continue;
    Object.defineProperty(namespace, name, { get: () => exports[name], enumerable: true });
  }
  return namespace;
}

const isCommonJs = (loaded) => "default" in loaded && Object.values(Module._cache).some((each) => each.exports === loaded.default);

// The latest node-fetch and chalk are ES modules, but code still expects their function from `require`.
function callable(exports) {
  if (!isModuleNamespaceObject(exports) || typeof exports.default !== "function") return exports;
  const get = (main, name) => (name in exports ? exports : main)[name];
  return new Proxy(exports.default, { get });
}

// `preloaded` has the exports of CommonJS packages of the image that are loaded already.
function createLoaders(file, folders, preloaded) {
  const ownRequire = Module.createRequire(file);
  function require(specifier) {
    const loaded = callable(ownRequire(unpinned(specifier)));
    watchSockets();
    return loaded;
  }
  Object.assign(require, ownRequire);

  async function load(specifier, options, names = []) {
    const origin = new Error();
    specifier = unpinned(specifier);
    const name = Module.isBuiltin(specifier) ? undefined : PACKAGE.exec(specifier)?.[0];
    const home = name && [join(file, "../node_modules"), ...folders].find((each) => existsSync(join(each, name)));
    try {
      const ready = folders.includes(home) && preloaded.get(specifier);
      let loaded = ready && namespaceOf(ready);
      loaded ||= await importerAt(home ? join(home, "../step.js") : file)(specifier, options).then(
        (found) => (home && isCommonJs(found) ? namespaceOf(found.default, found) : found),
        (error) => {
          if (!REQUIRABLE.test(error.code) || !home) throw error;
          return namespaceOf(ownRequire(specifier));
        },
      );
      // A named import may also be a property that the module's exports inherit.
      for (const wanted of names.filter((each) => !(each in loaded))) {
        if (!(wanted in Object(loaded.default))) throw new SyntaxError(`'${specifier}' has no export named '${wanted}'`);
        loaded = { ...loaded, [wanted]: loaded.default[wanted] };
      }
      watchSockets();
      return loaded;
    } catch (error) {
      throw errors.blame(error, origin);
    }
  }

  return { require, load };
}

module.exports = { createLoaders };
