// The step's console. It prints as Node's does, but never cuts, wraps or splits a string: the runner
// finds a secret only where it is whole.
"use strict";

const { indexOf, now } = require("./builtins.js");

// Most steps print only strings and numbers, so this is loaded when it is first needed.
const inspector = () => require("./inspect.js");

// `write(isError, text)` prints; `secrets()` gives the step's secrets, by name.
function createConsole(write, secrets) {
  let indent = "";
  let counts;
  let clocks;

  function format(values) {
    if (values.length > 1 && typeof values[0] === "string" && indexOf(values[0], "%") >= 0) {
      return inspector().format(values, secrets());
    }
    let text = "";
    for (let i = 0; i < values.length; i++) {
      const value = values[i];
      const isSimple = typeof value === "string" || (typeof value === "number" && value !== 0);
      text += (i ? " " : "") + (isSimple ? value : inspector().inspect(value));
    }
    return text;
  }

  const print = (isError, text) => write(isError, `${indent}${text}\n`);
  const printer = (isError) => (...values) => print(isError, format(values));

  function group(...values) {
    if (values.length) print(false, format(values));
    indent += "  ";
  }

  function timeLog(label = "default", ...values) {
    if (!clocks?.has(`${label}`)) return print(true, `Warning: No such label '${label}'`);
    print(false, `${label}: ${now() - clocks.get(`${label}`)}ms${values.length ? ` ${format(values)}` : ""}`);
  }

  return {
    log: printer(false),
    info: printer(false),
    debug: printer(false),
    dirxml: printer(false),
    warn: printer(true),
    error: printer(true),
    dir: (value, options) => print(false, inspector().inspect(value, options)),
    table(rows, columns) {
      if (typeof rows !== "object" || rows === null) print(false, format([rows]));
      else print(false, require("./table.js").table(rows, columns).join(`\n${indent}`));
    },
    trace(...values) {
      const error = new Error(format(values));
      error.name = "Trace";
      print(true, `Trace${error.message && `: ${error.message}`}${require("./errors.js").framesOf(error)}`);
    },
    assert(condition, ...values) {
      if (!condition) print(true, `Assertion failed${values.length ? `: ${format(values)}` : ""}`);
    },
    count(label = "default") {
      counts ??= new Map();
      counts.set(`${label}`, (counts.get(`${label}`) ?? 0) + 1);
      print(false, `${label}: ${counts.get(`${label}`)}`);
    },
    countReset: (label = "default") => void counts?.delete(`${label}`),
    group,
    groupCollapsed: group,
    groupEnd: () => void (indent = indent.slice(2)),
    time: (label = "default") => void (clocks ??= new Map()).set(`${label}`, now()),
    timeLog,
    timeEnd(label = "default") {
      timeLog(label);
      clocks?.delete(`${label}`);
    },
  };
}

module.exports = { createConsole };
