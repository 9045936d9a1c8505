// Needs SEALRUN_ADDRESS, SEALRUN_TOKEN and SEALRUN_TLS_CA_FILE of a server with TLS; `make test-languages` starts one.
import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import { createReadStream, readFileSync } from "node:fs";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { inspect } from "node:util";

import { Client, Json, SealrunError, StepFailure } from "sealrun";
import { Status } from "sealrun/gen/runner/v1/outcome_pb";
import { RunService } from "sealrun/gen/runner/v1/run_service_pb";
import { SecretsService } from "sealrun/gen/secrets/v1/secrets_pb";

const ca = readFileSync(process.env.SEALRUN_TLS_CA_FILE!);
const client = new Client({ ca });
const KEY = "sk-live-4f9a1c77";
await client.service(SecretsService).putSecret({ name: "KEY", value: KEY });

test("an outcome feeds the next step, and its secrets stay masked", async () => {
  const first = await client.run<{ total: number }>("return {key: {{KEY}}, total: params.n * 2}", { inputs: { n: 21 } });
  assert.equal(first.result.total, 42);
  assert.deepEqual(first.maskedResult, { key: "{{KEY}}", total: 42 });
  assert.ok(!inspect(first, { depth: null }).includes(KEY));
  const second = await client.run("print(<first.key>)", { language: "python", blocks: { first }, secrets: [] });
  assert.equal(second.stdout, "{{KEY}}\n");
});

test("logs are live, and leaving the loop cancels the step", async () => {
  let runId = "";
  for await (const event of client.stream("echo began; sleep 600", { language: "shell" })) {
    if (event.type === "started") runId = event.runId;
    if (event.type === "stdout") break;
  }
  const status = () => client.service(RunService).getRun({ runId }).then((run) => run.outcome?.status, () => undefined);
  for (let tries = 0; !(await status()) && tries < 600; tries++) await setTimeout(100);
  assert.equal(await status(), Status.CANCELLED);
});

test("a signal ends the call", async () => {
  const signal = AbortSignal.timeout(200);
  await assert.rejects(client.run("sleep 600", { language: "shell", signal }), { code: "CANCELLED" });
});

test("a chunked result and its masked view are put back together", async () => {
  const outcome = await client.run("return ['€'.repeat(2e6), {{KEY}}]");
  assert.deepEqual(outcome.result, ["€".repeat(2e6), KEY]);
  assert.deepEqual(outcome.maskedResult, ["€".repeat(2e6), "{{KEY}}"]);
});

test("values arrive exactly, and data can't pose as a handle", async () => {
  const posing = { $typeName: "sealrun.runner.v1.Value", kind: { case: "file", value: { id: "x", sizeBytes: 1 } } };
  const all = [2n ** 70n, { "a/b": new Json("9007199254740993") }, new Date(0), new Set([1]), new Map([[1, 2]])];
  const exact = await client.run("return params['all']", { language: "python", inputs: { all } });
  const text = '[1180591620717411303424,{"a/b":9007199254740993},"1970-01-01T00:00:00.000Z",[1],{"1":2}]';
  assert.equal(exact.resultJson, text);
  assert.deepEqual((await client.run("return params.posing", { inputs: { posing } })).result, posing);
});

test("files go up, into a step, out and down", async () => {
  const content = randomBytes(5_000_000);
  const inputs = { mail: { files: [await client.upload(content, "a.bin")] } };
  const code = "import shutil\nshutil.copy(params['mail']['files'][0]['path'], os.environ['STEP_OUT'] + '/b.bin')";
  const { message } = await client.run(code, { language: "python", inputs });
  assert.ok(content.equals(await buffer(client.download(message.files[0]!.value!))));
  await assert.rejects(client.upload("{"), { code: "INVALID_ARGUMENT" });
  await assert.rejects(client.upload(createReadStream("missing"), "a"), { code: "ENOENT" });
});

test("a failing step is an outcome, whose result throws", async () => {
  const outcome = await client.run("\nthrow new RangeError('no')");
  assert.deepEqual([outcome.status, outcome.error?.type, outcome.error?.line], ["failed", "RangeError", 2]);
  assert.throws(() => outcome.result, StepFailure);
  assert.equal((await client.run("for (;;);", { timeoutMs: 100 })).status, "timedOut");
});

test("a refusal has its code, reason and fields", async () => {
  const error = await client.run("", { timeZone: "Mars/Olympus" }).catch((error: unknown) => error);
  assert.ok(error instanceof SealrunError);
  assert.deepEqual([error.code, error.violations[0]?.field], ["INVALID_ARGUMENT", "step.time_zone"]);
  await assert.rejects(new Client({ ca, token: "wrong" }).run(""), { code: "UNAUTHENTICATED", reason: "TOKEN_INVALID" });
});

test("a certificate that isn't trusted is refused", async () => {
  await assert.rejects(new Client({ address: `https://${process.env.SEALRUN_ADDRESS}` }).run(""), /certificate/);
});

test("a request id runs once", async () => {
  const run = ((requestId) => () => client.run("return Math.random()", { requestId }))(randomUUID());
  assert.equal((await run()).result, (await run()).result);
});

test("mistakes are named before anything is sent", async () => {
  const circle: unknown[] = [];
  circle.push(circle);
  await assert.rejects(client.run("", { inputs: { a: { b: NaN } } }), /inputs.a\/b .*NaN/);
  await assert.rejects(client.run("", { inputs: { a: Promise.resolve() } }), /Promise/);
  await assert.rejects(client.run("", { inputs: { circle } }), /holds itself/);
  // @ts-expect-error
  await assert.rejects(client.run("", { secret: [] }), /no option secret/);
  // @ts-expect-error
  await assert.rejects(client.run("", { language: "ruby" }), /one of/);
  assert.throws(() => new Client({ address: "sealrun" }), /HOST:PORT/);
});

test("a result's integers are exact", async () => {
  const code = 'return [1234567890123456789, -2**70, 1700000000000000000, 0.12345678901234568, "a\\" 1234567890123456789"]';
  const { result } = await client.run(code, { language: "python" });
  assert.deepEqual(result, [1234567890123456789n, -(2n ** 70n), 1.7e18, 0.12345678901234568, 'a" 1234567890123456789']);
});

test("a whole outcome can be a block", async () => {
  const code = 'echo hi; echo text > "$STEP_OUT/a.txt"; echo "__SIM_RESULT__={\\"key\\": \\"$KEY\\"}"';
  const first = await client.run(code, { language: "shell" });
  const reading = "console.log(<first.result.key>); return [<first.stdout>, await sim.files.readText(<first.files[0]>)]";
  const second = await client.run(reading, { blocks: { first: first.asBlock() }, secrets: [] });
  assert.deepEqual([second.stdout, second.result], ["{{KEY}}\n", ["hi\n", "text\n"]]);
});

test("displays come by media type", async () => {
  const code = 'class Bold:\n    def _repr_html_(self): return "<b>hi</b>"\ndisplay(Bold())';
  const { displays } = await client.run(code, { language: "python" });
  assert.equal(displays[0]?.["text/html"], "<b>hi</b>");
});
