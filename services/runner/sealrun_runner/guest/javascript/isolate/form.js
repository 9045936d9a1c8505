const { Blob, File, contentOf } = require("./blob.js");
const { concatenate, encode } = require("./bytes.js");
const host = require("./host.js");

function entry(name, value, filename) {
  if (!(value instanceof Blob)) return [`${name}`, `${value}`];
  return [`${name}`, new File([value], filename ?? value.name ?? "blob", value)];
}

class FormData {
  #entries = [];

  get [Symbol.toStringTag]() {
    return "FormData";
  }

  append(name, value, filename) {
    this.#entries.push(entry(name, value, filename));
  }

  set(name, value, filename) {
    const at = this.#entries.findIndex(([key]) => key === `${name}`);
    this.delete(name);
    this.#entries.splice(at < 0 ? Infinity : at, 0, entry(name, value, filename));
  }

  delete(name) {
    this.#entries = this.#entries.filter(([key]) => key !== `${name}`);
  }

  getAll(name) {
    return this.#entries.filter(([key]) => key === `${name}`).map(([, value]) => value);
  }

  get(name) {
    return this.getAll(name)[0] ?? null;
  }

  has(name) {
    return this.get(name) !== null;
  }

  forEach(callback, self) {
    for (const [name, value] of this) callback.call(self, value, name, this);
  }

  entries() {
    return this.#entries.values().map((each) => [...each]);
  }

  keys() {
    return this.entries().map(([name]) => name);
  }

  values() {
    return this.entries().map(([, value]) => value);
  }

  [Symbol.iterator]() {
    return this.entries();
  }
}

const withCrLf = (text) => text.replace(/\r\n?|\n/g, "\r\n");
const quoted = (text) => `"${text.replace(/["\r\n]/g, encodeURIComponent)}"`;

function asMultipart(form) {
  const boundary = `----form${new Uint8Array(host.random(16)).toHex()}`;
  const parts = [...form].flatMap(([name, value]) => {
    const head = `--${boundary}\r\nContent-Disposition: form-data; name=${quoted(withCrLf(name))}`;
    if (typeof value === "string") return [encode(`${head}\r\n\r\n${withCrLf(value)}\r\n`)];
    const type = value.type || "application/octet-stream";
    return [encode(`${head}; filename=${quoted(value.name)}\r\nContent-Type: ${type}\r\n\r\n`), contentOf(value), encode("\r\n")];
  });
  return { bytes: concatenate([...parts, encode(`--${boundary}--\r\n`)]), type: `multipart/form-data; boundary=${boundary}` };
}

module.exports = { FormData, asMultipart };
