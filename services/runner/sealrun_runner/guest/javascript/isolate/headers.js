function checkedName(name) {
  if (!/^[!#$%&'*+.^_`|~\w-]+$/.test(name)) throw new TypeError(`"${name}" is an invalid header name.`);
  return `${name}`.toLowerCase();
}

function checkedValue(name, value) {
  const text = `${value}`.replace(/^[\t\n\r ]+|[\t\n\r ]+$/g, "");
  if (/[\0\r\n\u0100-\uffff]/.test(text)) throw new TypeError(`The header "${name}" has an invalid value.`);
  return text;
}

class Headers {
  #values = new Map();

  constructor(init = []) {
    if (typeof init !== "object" || init === null) throw new TypeError("Headers takes an object or a list of pairs.");
    for (const pair of Symbol.iterator in init ? init : Object.entries(init)) {
      const parts = typeof pair === "object" && pair ? [...pair] : [];
      if (parts.length !== 2) throw new TypeError("Each header in a list must be a pair of a name and a value.");
      this.append(...parts);
    }
  }

  get [Symbol.toStringTag]() {
    return "Headers";
  }

  append(name, value) {
    const key = checkedName(name);
    this.#values.set(key, [...(this.#values.get(key) ?? []), checkedValue(key, value)]);
  }

  set(name, value) {
    this.#values.set(checkedName(name), [checkedValue(name, value)]);
  }

  get(name) {
    const key = checkedName(name);
    return this.#values.get(key)?.join(key === "cookie" ? "; " : ", ") ?? null;
  }

  getSetCookie() {
    return [...(this.#values.get("set-cookie") ?? [])];
  }

  has(name) {
    return this.#values.has(checkedName(name));
  }

  delete(name) {
    this.#values.delete(checkedName(name));
  }

  forEach(callback, self) {
    for (const [name, value] of this) callback.call(self, value, name, this);
  }

  *entries() {
    for (const name of [...this.#values.keys()].sort()) {
      for (const value of name === "set-cookie" ? this.getSetCookie() : [this.get(name)]) yield [name, value];
    }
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

  [Symbol.for("nodejs.util.inspect.custom")](_, options, inspect) {
    return `Headers ${inspect(Object.fromEntries(this), options)}`;
  }
}

module.exports = { Headers };
