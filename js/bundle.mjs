// Bundles each entry into one script for a bare V8 isolate, which loads it when a step first needs it.
import { readFile, rm } from "node:fs/promises";
import { resolve } from "node:path";
import { build } from "esbuild";

const COMPILER = "../services/compiler/sealrun_compiler/vendor";
const GUEST = "../services/runner/sealrun_runner/guest/javascript/vendor";

// A bundle reads these through `web`, so that a step which replaces a global breaks no other API.
const WEB_NAMES = [
  ...["AbortController", "AbortSignal", "Blob", "Buffer", "DOMException", "File", "ReadableStream"],
  ...["TextDecoder", "TextEncoder", "URL", "URLSearchParams"],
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

// fetch-blob begins by awaiting Node's streams if there are none, which a script can't do.
const withoutStreamsImport = {
  name: "fetch-blob",
  setup(bundler) {
    bundler.onLoad({ filter: /fetch-blob\/index\.js$/ }, async ({ path }) => {
      const source = await readFile(path, "utf8");
      return { contents: source.replace("if (!globalThis.ReadableStream)", "if (false)") };
    });
  },
};

const GUEST_BUNDLES = {
  blob: { ...USES_WEB, plugins: [withoutStreamsImport] },
  buffer: {},
  charsets: {},
  // Node loads this one too. It is shown a global object without the classes that it supplies.
  encoding: {
    banner: { js: "const bare = { SharedArrayBuffer, get TransformStream() { return globalThis.TransformStream; } };" },
    define: { globalThis: "bare" },
    platform: "neutral",
    plugins: [external(/multi-byte\.encodings\.json$/, "./charsets.js")],
  },
  // With an empty `window`, the package doesn't look for the classes that it supplies.
  events: { define: { window: "{}" } },
  exception: { plugins: [shim(/\/global-this$/, "core-js-global.js")] },
  idna: {},
  inspect: {},
  streams: USES_WEB,
  undici: {
    ...USES_WEB,
    plugins: [
      external(/^(\.\.\/isolate\/host|\.\/inspect)\.js$/),
      shim(/^node:assert$/, "assert.js"),
      shim(/^node:(buffer|crypto|stream|util|util\/types)$/, "node.js"),
      shim(/^node:|^\.\/errors$/, "empty.js"),
      shim(/^\.\/tree$/, "header-names.js"),
    ],
  },
  url: {
    ...USES_WEB,
    plugins: [external(/^@exodus\/bytes\//, "./encoding.js"), external(/^\.\/idna\.js$/), shim(/^tr46$/, "tr46.js")],
  },
  zlib: USES_WEB,
};

function bundle(entry, folder, options) {
  return build({
    entryPoints: [`entries/${entry}.js`],
    outfile: `${folder}/${entry}.js`,
    bundle: true,
    minify: true,
    legalComments: "eof",
    logLevel: "error",
    ...options,
  });
}

await rm(GUEST, { recursive: true, force: true });
await bundle("sucrase", COMPILER, { format: "iife", globalName: "sucrase" });
for (const [entry, options] of Object.entries(GUEST_BUNDLES)) {
  // A step can see the names of the classes.
  await bundle(entry, GUEST, { format: "cjs", keepNames: entry !== "inspect", ...options });
}
