// Shows values as Node does: with Node's own code, which the isolate has as a bundle.
"use strict";

const { platform } = require("./builtins.js");

const util = platform.util ?? require("../vendor/inspect.js");
if (!platform.util) require("../isolate/previews.js");
const WHOLE_STRINGS = { maxStringLength: Infinity, breakLength: Infinity };

const inspect = (value, options) => util.inspect(value, { ...options, ...WHOLE_STRINGS });

function format(values, secrets) {
  // Read as a format, a secret with a `%` in it would come out changed, and so unmasked.
  const isText = Object.values(secrets).some((secret) => secret.includes("%") && values[0].includes(secret));
  return util.formatWithOptions(WHOLE_STRINGS, ...(isText ? ["%s", ...values] : values));
}

module.exports = { format, inspect };
