// `require` and `import` for a step: what it installed itself comes first, then its image's packages.
"use strict";

const { existsSync } = require("node:fs");
const Module = require("node:module");
const { join } = require("node:path");
const errors = require("../shared/errors.js");

const PINNED = /^((?:@[^/@]+\/)?[^/@.][^/@]*)@[^/]+/;
const PACKAGE = /^(?:@[^/]+\/)?[^/.][^/]*/;

const unpinned = (specifier) => `${specifier}`.replace(PINNED, "$1");

// `import()` ignores NODE_PATH, and looks only above the file that calls it.
function importerAt(filename) {
  const module = new Module(filename);
  module._compile("module.exports = (specifier, options) => import(specifier, options);", filename);
  return module.exports;
}

// `preloaded` has the exports of CommonJS packages of the image that are loaded already.
function createLoaders(file, folders, preloaded) {
  const ownRequire = Module.createRequire(file);
  const require = Object.assign((specifier) => ownRequire(unpinned(specifier)), ownRequire);

  async function load(specifier, options, names = []) {
    const origin = new Error();
    specifier = unpinned(specifier);
    const name = Module.isBuiltin(specifier) ? undefined : PACKAGE.exec(specifier)?.[0];
    const home = name && [join(file, "../node_modules"), ...folders].find((each) => existsSync(join(each, name)));
    try {
      const ready = folders.includes(home) && preloaded.get(specifier);
      let loaded = ready && { ...ready, default: ready };
      loaded ||= await importerAt(home ? join(home, "../step.js") : file)(specifier, options).catch((error) => {
        // Much code leaves out a path's `.js`, as bundlers allow.
        if (!/^ERR_(MODULE_NOT_FOUND|UNSUPPORTED_DIR_IMPORT)$/.test(error.code) || !home) throw error;
        return { default: ownRequire(specifier) };
      });
      // Node finds only some of a CommonJS package's names.
      for (const wanted of names.filter((each) => !(each in loaded))) {
        if (!(wanted in Object(loaded.default))) throw new SyntaxError(`'${specifier}' has no export named '${wanted}'`);
        loaded = { ...loaded, [wanted]: loaded.default[wanted] };
      }
      return loaded;
    } catch (error) {
      throw errors.blame(error, origin);
    }
  }

  return { require, load };
}

module.exports = { createLoaders };
