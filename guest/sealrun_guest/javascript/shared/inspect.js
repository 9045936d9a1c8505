// Shows values as Node does: with Node's own code, which the isolate has as a bundle.
"use strict";

const { platform } = require("./builtins.js");
const { stringifyExactly } = require("./json.js");

const util = platform.util ?? require("../vendor/inspect.js");
if (!platform.util) require("../isolate/previews.js");
const WHOLE_STRINGS = { maxStringLength: Infinity, breakLength: Infinity };

const inspect = (value, options) => util.inspect(value, { ...options, ...WHOLE_STRINGS });

// Node's `%j` has the language's own `JSON.stringify`, which refuses a BigInt.
function withExactJson([template, ...values]) {
  let next = 0;
  const rewritten = template.replace(/%[%cdfijoOs]/g, (specifier) => {
    if (specifier === "%%") return specifier;
    const at = next++;
    if (specifier !== "%j" || at >= values.length) return specifier;
    try {
      values[at] = `${stringifyExactly(values[at])}`;
      return "%s";
    } catch {
      return specifier; // Node shows a cycle in its own way.
    }
  });
  return [rewritten, ...values];
}

function format(values, secrets) {
  // Read as a format, a secret with a `%` in it would come out changed, and so unmasked.
  const isText = Object.values(secrets).some((secret) => secret.includes("%") && values[0].includes(secret));
  return util.formatWithOptions(WHOLE_STRINGS, ...(isText ? ["%s", ...values] : withExactJson(values)));
}

module.exports = { format, inspect };
