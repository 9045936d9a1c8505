const DOMException = require("core-js-pure/stable/dom-exception");

delete DOMException.prototype.toString; // It is for old engines; the standard has Error's.
Object.defineProperty(DOMException, "name", { value: "DOMException" });
Object.defineProperty(DOMException, "prototype", { writable: false });

module.exports = { DOMException };
