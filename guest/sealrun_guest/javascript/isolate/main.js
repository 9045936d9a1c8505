// Puts the isolate's runtime together.
const builtins = require("../shared/builtins.js");
const { createConsole } = require("../shared/console.js");
const errors = require("../shared/errors.js");
const json = require("../shared/json.js");
const { Step } = require("../shared/step.js");
const { Kind } = require("../shared/wire.js");
const globals = require("./globals.js");
const host = require("./host.js");
const loop = require("./loop.js");

const platform = {
  send: host.send,
  toBase64: undefined,
  pendingTimers: loop.pendingTimers,
  compile(source) {
    const request = [source, 0, 0];
    const value = host.compile(request);
    return value ? { value } : { error: request[0], line: request[1], column: request[2] };
  },
};
let secrets;

errors.install();
json.install();
globals.install({
  ...loop.timers,
  console: createConsole(
    (isError, text) => host.send(isError ? Kind.STDERR : Kind.STDOUT, text),
    () => secrets,
  ),
});

host.open({
  // V8 adds its newer features to each isolate, not to a snapshot.
  onConnect() {
    platform.toBase64 = builtins.unbind(Uint8Array.prototype.toBase64);
    Error.stackTraceLimit = errors.TRACE_LENGTH;
  },
  onRejection: loop.onRejection,
  onDeadline: loop.onDeadline,
  run() {
    const header = builtins.parse(host.nextText());
    secrets = { ...header.secrets };
    builtins.platform.startedAt = builtins.now();
    loop.run(new Step(header, platform), host.nextText);
    return true;
  },
});
