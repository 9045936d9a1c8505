// Builds dist/. npm runs this when the client is installed from a clone, and installs no tools for it first.
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, resolve } from "node:path";

const env = { ...process.env, PATH: `${resolve("node_modules/.bin")}${delimiter}${process.env.PATH}` };
const run = (program, ...parts) =>
  execFileSync(program, parts, { env, stdio: "inherit", shell: process.platform === "win32" });

if (!["typescript", "@bufbuild/buf", "@bufbuild/protoc-gen-es"].every((tool) => existsSync(`node_modules/${tool}`))) {
  // The options undo those of the outer `npm install`, which this one inherits.
  run("npm", "ci", "--prefix=.", "--global=false", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund");
}
run("buf", "generate");
run("tsc");
