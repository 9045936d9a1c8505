// The variables that steps are given. Each holds only while steps bring it, as in `environment.py`.
"use strict";

let given = {};
const hidden = new Map();

function replaceGiven(variables) {
  for (const [name, value] of Object.entries(given)) {
    // One that stays the same is left alone, and so is one that the code has made its own.
    if (variables[name] === value || process.env[name] !== value) continue;
    if (hidden.get(name) === undefined) delete process.env[name];
    else process.env[name] = hidden.get(name);
  }
  for (const [name, value] of Object.entries(variables)) {
    if (given[name] === value) continue;
    hidden.set(name, process.env[name]);
    process.env[name] = value;
  }
  given = variables;
}

module.exports = { replaceGiven };
