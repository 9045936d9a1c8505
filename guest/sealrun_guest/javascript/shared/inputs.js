// The variables that a step finds around its code.
"use strict";

const { hasOwn, keys } = require("./builtins.js");
const { parseGiven } = require("./json.js");

const RESERVED = `arguments await break case catch class const continue debugger default delete do else enum eval
export extends false finally for function if implements import in instanceof interface let new null package private
protected public return static super switch this throw true try typeof var void while with yield`;
const reserved = { __proto__: null };
for (const word of RESERVED.split(/\s/)) reserved[word] = true;

function isIdentifier(name) {
  for (let i = 0; i < name.length; i++) {
    const c = name[i];
    if (c > "\x7f") return /^[\p{ID_Start}$_][\p{ID_Continue}$\u200c\u200d]*$/u.test(name); // Slow to compile.
    const isLetter = (c >= "a" && c <= "z") || (c >= "A" && c <= "Z") || c === "_" || c === "$";
    if (!isLetter && !(i > 0 && c >= "0" && c <= "9")) return false;
  }
  return name !== "";
}

// Only Node has these. A tool's input of such a name is its variable in the isolate, and so must be on Node too.
const NODE_NAMES = { __proto__: null, process: true, module: true, exports: true, navigator: true };

// Returns { name: value }. `nextText()` gives the inputs, then each value; `scope` has a runtime's own names.
function bind(header, nextText, scope) {
  const params = parseGiven(nextText());
  for (let i = 0; i < header.values.length; i++) {
    const { identifier, is_json: isJson } = header.values[i];
    scope[identifier] = isJson ? parseGiven(nextText()) : nextText();
  }
  scope.params = params;
  scope.environmentVariables = header.secrets;
  if (header.dialect === "tool") {
    scope.args = params;
    const names = keys(params);
    for (let i = 0; i < names.length; i++) {
      const name = names[i];
      const isTaken = name in scope || name in reserved || hasOwn(globalThis, name) || name.startsWith("__sealrun_");
      // Of very many names, which would be slow to declare, only those that the code mentions.
      const isWanted = i < 1000 || header.source.includes(name);
      if ((!isTaken || name in NODE_NAMES) && isIdentifier(name) && isWanted) scope[name] = params[name];
    }
  }
  return scope;
}

module.exports = { bind };
