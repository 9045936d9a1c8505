// The polyfill's classes, with the names, error and printed form that they have in Node.
const polyfill = require("../vendor/url.js");

const INSPECT = Symbol.for("nodejs.util.inspect.custom");
const { URLSearchParams } = polyfill;

class URL extends polyfill.URL {
  constructor(url, base = undefined) {
    try {
      super(url, base);
    } catch {
      throw Object.assign(new TypeError("Invalid URL"), { code: "ERR_INVALID_URL" });
    }
  }

  static parse(url, base) {
    return URL.canParse(url, base) ? new URL(url, base) : null;
  }
}

Object.defineProperty(URLSearchParams.prototype.constructor, "name", { value: "URLSearchParams" });
URLSearchParams.prototype[INSPECT] = function (_, options, inspect) {
  const pairs = [...this].map((pair) => pair.map((text) => inspect(text, options)).join(" => "));
  return pairs.length ? `URLSearchParams { ${pairs.join(", ")} }` : "URLSearchParams {}";
};

module.exports = { URL, URLSearchParams };
