// Analyses a CSV with E2B's JavaScript SDK, and prints what came back. The test points the SDK at its server.
import assert from "node:assert/strict";
import { Sandbox } from "@e2b/code-interpreter";

for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL"]) {
  assert.equal(new URL(process.env[name]).hostname, "127.0.0.1");
}
const { csv, cells } = JSON.parse(process.argv[2]);

const sandbox = await Sandbox.create({ metadata: { "made by": "a&b=c%" } });
await sandbox.files.write("sales.csv", csv);
const results = [];
for (const cell of cells) {
  const execution = await sandbox.runCode(cell);
  assert.equal(execution.error, undefined);
  results.push(...execution.results.map(({ png, data, chart }) => ({ png, data, chart })));
}

const again = await Sandbox.connect(sandbox.sandboxId);
const context = await again.createCodeContext({ language: "javascript" });
await again.runCode("const x = 41", { context });
assert.equal((await again.runCode("x + 1", { context })).text, "42");
assert.equal((await again.commands.run("head -n 1 sales.csv")).stdout, "region,amount\n");
await assert.rejects(again.commands.run("exit 3"), { exitCode: 3 });
await again.files.write([{ path: "a/é.txt", data: "1" }, { path: "a/b.txt", data: "2" }]);
assert.deepEqual((await again.files.list("a")).map((entry) => entry.name), ["b.txt", "é.txt"]);
assert.equal(await again.files.read("a/é.txt"), "1");
assert.equal(await again.files.exists("missing"), false);

const listed = await Sandbox.list({ query: { metadata: { "made by": "a&b=c%" } } }).nextItems();
assert.deepEqual(listed.map((each) => each.sandboxId), [sandbox.sandboxId]);
await sandbox.kill();
assert.equal(await sandbox.isRunning(), false);

console.log(JSON.stringify(results));
