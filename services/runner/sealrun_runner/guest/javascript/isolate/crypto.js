// Random values, digests and HMAC. For the rest, a step imports `node:crypto`.
const { copyOf, viewOf } = require("./bytes.js");
const { DOMException } = require("./exception.js");
const host = require("./host.js");

const HASHES = { __proto__: null, "SHA-1": "sha1", "SHA-256": "sha256", "SHA-384": "sha384", "SHA-512": "sha512" };
const materials = new WeakMap();

const nameOf = (algorithm) => `${algorithm?.name ?? algorithm}`.toUpperCase();
const unsupported = (what) =>
  new DOMException(`${what} isn't available without imports. Import node:crypto for it.`, "NotSupportedError");

function hashOf(algorithm) {
  if (!HASHES[nameOf(algorithm)]) throw unsupported(nameOf(algorithm));
  return nameOf(algorithm);
}

class CryptoKey {}

function hmacKey(material, algorithm, extractable, usages) {
  if (nameOf(algorithm) !== "HMAC") throw unsupported(nameOf(algorithm));
  if (!material.length) throw new DOMException("Zero-length key is not supported", "DataError");
  const details = { name: "HMAC", hash: { name: hashOf(algorithm.hash) }, length: material.length * 8 };
  const key = Object.assign(new CryptoKey(), { type: "secret", extractable, algorithm: details, usages: [...usages] });
  materials.set(key, material);
  return key;
}

function sign(algorithm, key, data, usage) {
  if (nameOf(algorithm) !== "HMAC") throw unsupported(nameOf(algorithm));
  if (!materials.has(key) || !key.usages.includes(usage)) {
    throw new DOMException(`Unable to use this key to ${usage}`, "InvalidAccessError");
  }
  return host.digest([HASHES[hashOf(key.algorithm.hash)], copyOf(data).buffer, materials.get(key).buffer, 1]);
}

const subtle = {
  digest: async (algorithm, data) => host.digest([HASHES[hashOf(algorithm)], copyOf(data).buffer, "", 0]),
  sign: async (algorithm, key, data) => sign(algorithm, key, data, "sign"),

  async verify(algorithm, key, signature, data) {
    const right = new Uint8Array(sign(algorithm, key, data, "verify"));
    const given = viewOf(signature);
    return given.length === right.length && right.reduce((wrong, byte, at) => wrong | (byte ^ given[at]), 0) === 0;
  },

  async importKey(format, data, ...rest) {
    if (format === "jwk") return hmacKey(Uint8Array.fromBase64(data.k, { alphabet: "base64url" }).slice(), ...rest);
    if (format !== "raw") throw unsupported(`The key format ${format}`);
    return hmacKey(copyOf(data), ...rest);
  },

  async generateKey(algorithm, ...rest) {
    const bits = algorithm.length ?? (/384|512/.test(nameOf(algorithm.hash)) ? 1024 : 512);
    return hmacKey(crypto.getRandomValues(new Uint8Array(bits >> 3)), algorithm, ...rest);
  },

  async exportKey(format, key) {
    if (format !== "raw") throw unsupported(`The key format ${format}`);
    if (!materials.has(key) || !key.extractable) throw new DOMException("key is not extractable", "InvalidAccessError");
    return materials.get(key).slice().buffer;
  },
};
for (const name of ["encrypt", "decrypt", "deriveBits", "deriveKey", "wrapKey", "unwrapKey"]) {
  subtle[name] = () => Promise.reject(unsupported(`crypto.subtle.${name}`));
}

const crypto = {
  subtle,

  getRandomValues(array) {
    if (!ArrayBuffer.isView(array) || !/Int|Uint/.test(array[Symbol.toStringTag])) {
      throw new DOMException("The data argument must be an integer-type TypedArray", "TypeMismatchError");
    }
    const bytes = viewOf(array);
    if (bytes.length > 65536) throw new DOMException("The requested length exceeds 65,536 bytes", "QuotaExceededError");
    bytes.set(new Uint8Array(host.random(bytes.length)));
    return array;
  },

  randomUUID() {
    const bytes = new Uint8Array(host.random(16));
    bytes[6] = (bytes[6] & 0x0f) | 0x40;
    bytes[8] = (bytes[8] & 0x3f) | 0x80;
    return bytes.toHex().replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  },
};

module.exports = { CryptoKey, crypto };
