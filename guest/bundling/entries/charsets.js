module.exports = require("../node_modules/@exodus/bytes/fallback/multi-byte.encodings.json");
