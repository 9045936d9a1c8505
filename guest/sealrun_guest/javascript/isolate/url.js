// whatwg-url's classes, with the error and the printed form that they have in Node.
const standard = require("../vendor/url.js");
const { restoreNames, showAs, showFields } = require("./inspection.js");

const { URLSearchParams } = standard;

// A subclass wouldn't do, since a step can see what its classes extend.
const URL = new Proxy(standard.URL, {
  construct(Class, values, target) {
    try {
      return Reflect.construct(Class, values, target);
    } catch (error) {
      if (!/^Invalid (base )?URL/.test(error?.message)) throw error;
      const base = values[1] === undefined ? {} : { base: `${values[1]}` };
      throw Object.assign(new TypeError("Invalid URL"), { code: "ERR_INVALID_URL", input: `${values[0]}`, ...base });
    }
  },
});
URL.prototype.constructor = URL;
restoreNames({ URL, URLSearchParams });

// The package's own gives its inner object instead of a URL.
URL.parse = function parse(url, base = undefined) {
  return URL.canParse(url, base) ? new URL(url, base) : null;
};

showFields(URL, [
  "href", "origin", "protocol", "username", "password", "host", "hostname", "port",
  "pathname", "search", "searchParams", "hash",
]);
showAs(URLSearchParams, (parameters, show) => {
  const pairs = [...parameters].map(([name, value]) => `${show(name)} => ${show(value)}`);
  return pairs.length ? `URLSearchParams { ${pairs.join(", ")} }` : "URLSearchParams {}";
});

module.exports = { URL, URLSearchParams };
