module.exports = { DOMException: require("core-js-pure/stable/dom-exception") };
