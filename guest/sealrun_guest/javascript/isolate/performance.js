// The clock. The compiler sends a step that uses the rest of `performance` to Node.
const { now, platform } = require("../shared/builtins.js");
const host = require("./host.js");

const timeOrigin = platform.startedAt;
const clockAtOrigin = host.clock() - (now() - timeOrigin);

module.exports = { performance: { timeOrigin, now: () => host.clock() - clockAtOrigin } };
