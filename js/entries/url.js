module.exports = { URL: require("core-js-pure/stable/url"), URLSearchParams: require("core-js-pure/stable/url-search-params") };
