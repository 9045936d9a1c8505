const { now, platform } = require("../shared/builtins.js");

module.exports = { performance: { timeOrigin: platform.startedAt, now: () => now() - platform.startedAt } };
