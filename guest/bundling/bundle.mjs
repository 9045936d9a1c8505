// Bundles each entry into one script for a bare V8 isolate, which loads it when a step first needs it.
import { readFile, rm } from "node:fs/promises";
import { resolve } from "node:path";
import { build } from "esbuild";

import { writeNotices } from "./notices.mjs";

const COMPILER = "../../services/compiler/sealrun_compiler/vendor";
const GUEST = "../sealrun_guest/javascript/vendor";

// A bundle reads these through `web`, so that a step which replaces a global breaks no other API.
const WEB_NAMES = [
  "AbortController", "AbortSignal", "Blob", "Buffer", "DOMException", "File", "ReadableStream",
  "TextDecoder", "TextEncoder", "URL", "URLSearchParams",
];
const USES_WEB = {
  banner: { js: 'const { web } = require("../isolate/globals.js");' },
  define: {
    ...Object.fromEntries(WEB_NAMES.map((name) => [name, `web.${name}`])),
    "globalThis.File": "web.File",
    "globalThis.ReadableStream": "web.ReadableStream",
    "process.emitWarning": "Function.prototype",
    "process.env.NODE_V8_COVERAGE": "false",
    "process.version": '"v20"',
    "process.versions.node": '"20.0"',
  },
};

// Puts a file of shims/ in place of each import that matches.
const shim = (filter, file) => ({
  name: "shim",
  setup: (bundler) => bundler.onResolve({ filter }, () => ({ path: resolve("shims", file) })),
});

// Leaves each import that matches to be loaded at run time, from another bundle or a file of the guest's.
const external = (filter, path) => ({
  name: "external",
  setup: (bundler) => bundler.onResolve({ filter }, (found) => ({ path: path ?? found.path, external: true })),
});

// Changes a package's file where nothing can be done from outside. An upgrade that moves the text stops the build.
const patch = (filter, changes) => ({
  name: "patch",
  setup(bundler) {
    bundler.onLoad({ filter }, async ({ path }) => {
      let contents = await readFile(path, "utf8");
      for (const [before, after] of changes) {
        if (!contents.includes(before)) throw new Error(`${path} no longer has the text ${before}`);
        contents = contents.replace(before, after);
      }
      return { contents };
    });
  },
});

const GUEST_BUNDLES = {
  blob: {
    ...USES_WEB,
    plugins: [
      patch(/fetch-blob\/index\.js$/, [
        // It would await Node's streams at the top level, which a script can't do.
        ["if (!globalThis.ReadableStream)", "if (false)"],
        // A reader with a buffer of its own must be told of the end too.
        ["ctrl.close()", "(ctrl.close(), ctrl.byobRequest?.respond(0))"],
      ]),
    ],
  },
  buffer: {},
  charsets: {},
  // Node loads this one too. It is shown a global object without the classes that it supplies.
  encoding: {
    banner: { js: "const bare = { SharedArrayBuffer, get TransformStream() { return globalThis.TransformStream; } };" },
    define: { globalThis: "bare" },
    platform: "neutral",
    plugins: [external(/multi-byte\.encodings\.json$/, "./charsets.js")],
  },
  events: {
    // With an empty `window`, the package doesn't look for the classes that it supplies.
    define: { window: "{}" },
    // An event keeps its target, for code that looks at it after an `await`.
    plugins: [patch(/event-target-shim\/index\.m?js$/, [["eventData.target = null;", ""]])],
  },
  exception: {
    plugins: [
      shim(/\/global-this$/, "core-js-global.js"),
      // A trace begins with the exception's own name, and has no frame of the package's to drop.
      patch(/web\.dom-exception\.constructor\.js$/, [
        ["error.name = DOM_EXCEPTION", "error.name = name"],
        ["clearErrorStack(error.stack, 1)", "error.stack"],
      ]),
    ],
  },
  idna: {},
  inspect: {},
  language: {}, // Only Node loads this one.
  streams: USES_WEB,
  undici: {
    ...USES_WEB,
    plugins: [
      external(/^(\.\.\/isolate\/host|\.\/inspect)\.js$/),
      shim(/^node:assert$/, "assert.js"),
      shim(/^node:(buffer|crypto|stream|util|util\/types)$/, "node.js"),
      shim(/^node:|^\.\/errors$/, "empty.js"),
      shim(/^\.\/tree$/, "header-names.js"),
      // It tells that a stream was closed already by the words of Node's error.
      patch(/undici\/lib\/web\/fetch\/util\.js$/, [
        ["Controller is already closed", "has already been closed"],
        ["ReadableStream is already closed", "cannot be closed"],
      ]),
    ],
  },
  // whatwg-url is held at the last version that writes URLs as Node 20 does. Later ones escape `^` in a path.
  url: {
    ...USES_WEB,
    plugins: [external(/^\.\/idna\.js$/), shim(/^tr46$/, "tr46.js")],
  },
  zlib: USES_WEB,
};

// A step can see a class's name. Keeping every name makes a large bundle slow to load, so there the guest's own
// file restores the few that matter.
const KEEPS_NAMES = ["blob", "buffer", "encoding", "events"];

function bundle(entry, folder, options) {
  return build({
    entryPoints: [`entries/${entry}.js`],
    outfile: `${folder}/${entry}.js`,
    bundle: true,
    minify: true,
    legalComments: "eof",
    logLevel: "error",
    metafile: true,
    ...options,
  });
}

await rm(GUEST, { recursive: true, force: true });
await writeNotices(COMPILER, [await bundle("sucrase", COMPILER, { format: "iife", globalName: "sucrase" })]);
const builds = [];
for (const [entry, options] of Object.entries(GUEST_BUNDLES)) {
  builds.push(await bundle(entry, GUEST, { format: "cjs", keepNames: KEEPS_NAMES.includes(entry), ...options }));
}
await writeNotices(GUEST, builds);
