const { concatenate, encode, viewOf } = require("./bytes.js");
const { DOMException } = require("./exception.js");
const host = require("./host.js");

const ALIASES = {
  __proto__: null,
  utf8: "utf-8",
  "utf-16": "utf-16le",
  ...Object.fromEntries(["ascii", "us-ascii", "latin1", "iso-8859-1", "cp1252"].map((name) => [name, "windows-1252"])),
  "shift-jis": "shift_jis",
  sjis: "shift_jis",
  gb2312: "gbk",
  latin2: "iso-8859-2",
};
const KNOWN =
  /^(utf-8|utf-16[lb]e|windows-(874|125[0-8])|iso-8859-([2-8]|1[03-6])|koi8-[ru]|ibm866|macintosh|shift_jis|euc-(jp|kr)|gbk|gb18030|big5)$/;

class TextEncoder {
  get encoding() {
    return "utf-8";
  }

  encode(text = "") {
    return encode(text);
  }

  encodeInto(text, target) {
    const bytes = encode(text);
    let written = Math.min(bytes.length, target.length);
    while (written < bytes.length && (bytes[written] & 0xc0) === 0x80) written--;
    target.set(bytes.subarray(0, written));
    return { read: host.decode([bytes.slice(0, written).buffer, "utf-8", 0, 1]).length, written };
  }
}

class TextDecoder {
  #unfinished = new Uint8Array();
  #started = false;

  constructor(label = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
    const name = `${label}`.trim().toLowerCase();
    const encoding = ALIASES[name] ?? name;
    if (!KNOWN.test(encoding)) throw new RangeError(`The "${label}" encoding is not supported`);
    for (const [key, value] of Object.entries({ encoding, fatal: !!fatal, ignoreBOM: !!ignoreBOM })) {
      Object.defineProperty(this, key, { value, enumerable: true });
    }
  }

  decode(input = new Uint8Array(), { stream = false } = {}) {
    const bytes = concatenate([this.#unfinished, viewOf(input)]);
    const request = [bytes.buffer, this.encoding, +this.fatal, +!stream];
    const text = host.decode(request);
    const isFirst = !this.#started;
    this.#unfinished = bytes.slice(text === 0 ? bytes.length : bytes.length - request[0]);
    this.#started = stream && (this.#started || !!text);
    if (text === 0) throw new TypeError(`The encoded data was not valid for encoding ${this.encoding}`);
    return isFirst && !this.ignoreBOM && text[0] === "\ufeff" ? text.slice(1) : text;
  }
}

const invalid = () => new DOMException("Invalid character", "InvalidCharacterError");

function btoa(value) {
  const text = `${value}`;
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) if ((bytes[i] = text.charCodeAt(i)) > 0xff) throw invalid();
  return bytes.toBase64();
}

function atob(value) {
  let bytes;
  try {
    bytes = Uint8Array.fromBase64(`${value}`);
  } catch {
    throw invalid();
  }
  return host.decode([bytes.slice().buffer, "latin-1", 0, 1]);
}

module.exports = { TextDecoder, TextEncoder, atob, btoa };
