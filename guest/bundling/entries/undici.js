// The classes of Node's own fetch. Each part is set up when it is first asked for.
module.exports = {
  dataUrl: () => require("undici/lib/web/fetch/data-url.js"),
  formData: () => require("undici/lib/web/fetch/formdata.js"),
  headers: () => require("undici/lib/web/fetch/headers.js"),
  request: () => require("undici/lib/web/fetch/request.js"),
  response: () => require("undici/lib/web/fetch/response.js"),
  symbols: () => require("undici/lib/web/fetch/symbols.js"),
  util: () => require("undici/lib/web/fetch/util.js"),
};
