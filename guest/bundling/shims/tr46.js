// Unicode's tables for host names are large, and a name in ASCII needs them only if it has a Punycode label.
const NEEDS_TABLES = /[^\0-\x7f]|(^|\.)xn--/i;

module.exports = {
  toASCII: (name, options) => (NEEDS_TABLES.test(name) ? require("./idna.js").toASCII(name, options) : name.toLowerCase()),
};
