// `atob` and `btoa`, on V8's own base64.
const { decodeLatin1 } = require("./bytes.js");
const { web } = require("./globals.js");

const invalid = () => new web.DOMException("Invalid character", "InvalidCharacterError");

function btoa(value) {
  if (arguments.length === 0) throw new TypeError('The "input" argument must be specified');
  const text = `${value}`;
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) {
    const code = text.charCodeAt(i);
    if (code > 0xff) throw invalid();
    bytes[i] = code;
  }
  return bytes.toBase64();
}

function atob(value) {
  if (arguments.length === 0) throw new TypeError('The "input" argument must be specified');
  const text = `${value}`;
  try {
    return decodeLatin1(Uint8Array.fromBase64(text));
  } catch (error) {
    throw error instanceof SyntaxError ? invalid() : error;
  }
}

module.exports = { atob, btoa };
