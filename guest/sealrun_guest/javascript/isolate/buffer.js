// The `buffer` package, with the encodings done by V8. The package lacks base64url, counts invalid UTF-8 in
// its own way, and builds an array of numbers for each text, which a large one couldn't afford.
const { Buffer } = require("../vendor/buffer.js");
const { decode, decodeLatin1, encode } = require("./bytes.js");
const { showAs } = require("./inspection.js");

const SHOWN_BYTES = 50;

// Node reads both alphabets, skips other characters and stops at padding.
function fromBase64(text) {
  const digits = text.split("=", 1)[0].replaceAll("-", "+").replaceAll("_", "/").replace(/[^A-Za-z0-9+/]/g, "");
  return Uint8Array.fromBase64(digits.length % 4 === 1 ? digits.slice(0, -1) : digits);
}

// Node stops at the first pair that isn't two digits.
function fromHex(text) {
  const [digits] = /^[0-9a-f]*/i.exec(text);
  return Uint8Array.fromHex(digits.slice(0, digits.length - (digits.length % 2)));
}

const UTF8 = { toBytes: encode, toText: decode };
const LATIN1 = { toText: decodeLatin1 };
const CODECS = {
  __proto__: null,
  utf8: UTF8,
  "utf-8": UTF8,
  latin1: LATIN1,
  binary: LATIN1,
  base64: { toBytes: fromBase64, toText: (bytes) => bytes.toBase64() },
  base64url: { toBytes: fromBase64, toText: (bytes) => bytes.toBase64({ alphabet: "base64url", omitPadding: true }) },
  hex: { toBytes: fromHex, toText: (bytes) => bytes.toHex() },
};

const codecFor = (encoding) => CODECS[typeof encoding === "string" && encoding ? encoding.toLowerCase() : "utf8"];

const { byteLength, from, isEncoding } = Buffer;
const { toString, write } = Buffer.prototype;

Object.assign(Buffer, {
  from(value, encodingOrOffset, length) {
    const toBytes = typeof value === "string" && codecFor(encodingOrOffset)?.toBytes;
    return toBytes ? Object.setPrototypeOf(toBytes(value), Buffer.prototype) : from(value, encodingOrOffset, length);
  },

  byteLength(value, encoding) {
    const toBytes = typeof value === "string" && codecFor(encoding)?.toBytes;
    return toBytes ? toBytes(value).length : byteLength(value, encoding);
  },

  isEncoding: (encoding) => typeof encoding === "string" && (encoding.toLowerCase() in CODECS || isEncoding(encoding)),

  copyBytesFrom(view, offset = 0, length = view.length) {
    return from(new Uint8Array(view.slice(offset, offset + length).buffer));
  },
});

Object.assign(Buffer.prototype, {
  toString(encoding, start = 0, end = this.length) {
    const toText = codecFor(encoding)?.toText;
    if (!toText) return toString.call(this, encoding, start, end);
    const bytes = new Uint8Array(this.buffer, this.byteOffset, this.length);
    return toText(bytes.subarray(Math.max(start, 0), Math.max(end, 0)));
  },

  // The package's base64 reads both alphabets.
  write(text, ...rest) {
    return write.call(this, text, ...rest.map((value) => (/^base64url$/i.test(value) ? "base64" : value)));
  },
});

showAs(Buffer, (buffer) => {
  const hidden = buffer.length - SHOWN_BYTES;
  const more = hidden > 0 ? ` ... ${hidden} more byte${hidden > 1 ? "s" : ""}` : "";
  return `<Buffer ${buffer.toString("hex", 0, SHOWN_BYTES).replace(/..(?!$)/g, "$& ")}${more}>`;
});

module.exports = { Buffer };
