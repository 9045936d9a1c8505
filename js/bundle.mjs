// Bundles each entry into one script that declares a single variable, for a bare V8 isolate.
import { build } from "esbuild";

const COMPILER = "../services/compiler/sealrun_compiler/vendor";
const BUNDLES = [{ entry: "sucrase", folder: COMPILER, globalName: "sucrase" }];

for (const { entry, folder, globalName } of BUNDLES) {
  await build({
    entryPoints: [`entries/${entry}.js`],
    outfile: `${folder}/${entry}.js`,
    globalName,
    bundle: true,
    minify: true,
    format: "iife",
    legalComments: "eof",
  });
}
