// Random values, digests and HMAC with a raw key. The compiler sends a step that uses more of `subtle` to Node.
const { bufferOf, viewOf } = require("./bytes.js");
const { web } = require("./globals.js");
const host = require("./host.js");
const { showFields } = require("./inspection.js");

const HASHES = { __proto__: null, "SHA-1": "sha1", "SHA-256": "sha256", "SHA-384": "sha384", "SHA-512": "sha512" };
const MAX_RANDOM_BYTES = 65536;
const INTERNAL = Symbol("internal");

const failure = (name, message) => new web.DOMException(message, name);
const onlyOnNode = (what) => failure("NotSupportedError", `${what} needs Node. Import node:crypto, and the step runs there.`);

function refuseOutsiders(key) {
  if (key !== INTERNAL) throw new TypeError("Illegal constructor");
}

function nameOf(algorithm) {
  const name = typeof algorithm === "object" && algorithm !== null ? algorithm.name : algorithm;
  if (name === undefined) throw new TypeError("The algorithm needs a name.");
  return `${name}`.toUpperCase();
}

function hashOf(algorithm) {
  const name = nameOf(algorithm);
  if (!HASHES[name]) throw failure("NotSupportedError", "Unrecognized algorithm name");
  return name;
}

// It is defined inside the class, to reach the private fields.
let hmac;

class CryptoKey {
  #material;
  #hash;
  #details;

  static {
    hmac = (usage, algorithm, key, data) => {
      if (!(key instanceof CryptoKey)) throw new TypeError("The key must be a CryptoKey.");
      if (nameOf(algorithm) !== "HMAC" || !key.usages.includes(usage)) {
        throw failure("InvalidAccessError", `Unable to use this key to ${usage}`);
      }
      return host.digest([HASHES[key.#hash], bufferOf(viewOf(data)), key.#material.buffer, 1]);
    };
  }

  constructor(key = undefined, { material, hash, extractable, usages } = {}) {
    refuseOutsiders(key);
    this.#material = material;
    this.#hash = hash;
    this.#details = { algorithm: { name: "HMAC", hash: { name: hash }, length: material.length * 8 }, extractable, usages };
  }

  get type() {
    return "secret";
  }

  get extractable() {
    return this.#details.extractable;
  }

  get algorithm() {
    return this.#details.algorithm;
  }

  get usages() {
    return this.#details.usages;
  }
}

class SubtleCrypto {
  constructor(key = undefined) {
    refuseOutsiders(key);
  }

  async digest(algorithm, data) {
    return host.digest([HASHES[hashOf(algorithm)], bufferOf(viewOf(data)), "", 0]);
  }

  async importKey(format, data, algorithm, extractable, keyUsages) {
    if (format !== "raw" || nameOf(algorithm) !== "HMAC") throw onlyOnNode("This kind of key");
    const material = viewOf(data).slice();
    const hash = hashOf(algorithm.hash);
    const usages = [...new Set(keyUsages)];
    if (usages.some((usage) => usage !== "sign" && usage !== "verify")) {
      throw failure("SyntaxError", "Unsupported key usage for an HMAC key");
    }
    if (!material.length) throw failure("DataError", "Zero-length key is not supported");
    if ((algorithm.length ?? material.length * 8) !== material.length * 8) throw failure("DataError", "Invalid key length");
    if (!usages.length) throw failure("SyntaxError", "Usages cannot be empty when importing a secret key.");
    return new CryptoKey(INTERNAL, { material, hash, extractable: Boolean(extractable), usages });
  }

  async sign(algorithm, key, data) {
    return hmac("sign", algorithm, key, data);
  }

  async verify(algorithm, key, signature, data) {
    const right = new Uint8Array(hmac("verify", algorithm, key, data));
    const given = viewOf(signature);
    // Every byte is compared, so that the time taken tells nothing.
    return given.length === right.length && right.reduce((wrong, byte, at) => wrong | (byte ^ given[at]), 0) === 0;
  }
}

// Only code that hides its use of these from the compiler gets here.
for (const name of ["encrypt", "decrypt", "deriveBits", "deriveKey", "generateKey", "exportKey", "wrapKey", "unwrapKey"]) {
  const value = () => Promise.reject(onlyOnNode(`crypto.subtle.${name}`));
  Object.defineProperty(SubtleCrypto.prototype, name, { value, writable: true, configurable: true });
}

class Crypto {
  #subtle = new SubtleCrypto(INTERNAL);

  constructor(key = undefined) {
    refuseOutsiders(key);
  }

  get subtle() {
    return this.#subtle;
  }

  getRandomValues(array) {
    if (!ArrayBuffer.isView(array) || !/Int|Uint/.test(array[Symbol.toStringTag])) {
      throw failure("TypeMismatchError", "The data argument must be an integer-type TypedArray");
    }
    const bytes = viewOf(array);
    if (bytes.length > MAX_RANDOM_BYTES) throw failure("QuotaExceededError", "The requested length exceeds 65,536 bytes");
    bytes.set(new Uint8Array(host.random(bytes.length)));
    return array;
  }

  randomUUID() {
    const bytes = new Uint8Array(host.random(16));
    bytes[6] = (bytes[6] & 0x0f) | 0x40;
    bytes[8] = (bytes[8] & 0x3f) | 0x80;
    return bytes.toHex().replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  }
}

for (const Class of [Crypto, CryptoKey, SubtleCrypto]) {
  Object.defineProperty(Class.prototype, Symbol.toStringTag, { value: Class.name, configurable: true });
}
showFields(CryptoKey, ["type", "extractable", "algorithm", "usages"]);

module.exports = { Crypto, CryptoKey, SubtleCrypto, crypto: new Crypto(INTERNAL) };
