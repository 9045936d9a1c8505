// Bundles each entry into one script that needs nothing but a bare V8 isolate.
import { build } from "esbuild";

const COMPILER = "../services/compiler/sealrun_compiler/vendor";
const GUEST = "../services/runner/sealrun_runner/guest/javascript/vendor";
const BUNDLES = [
  { entry: "sucrase", folder: COMPILER, format: "iife", globalName: "sucrase" },
  ...["clone", "inspect", "streams", "url"].map((entry) => ({ entry, folder: GUEST, format: "cjs" })),
];

for (const { entry, folder, ...options } of BUNDLES) {
  await build({
    entryPoints: [`entries/${entry}.js`],
    outfile: `${folder}/${entry}.js`,
    bundle: true,
    minify: true,
    legalComments: "eof",
    logLevel: "error",
    ...options,
  });
}
