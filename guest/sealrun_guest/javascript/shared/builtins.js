// JavaScript's own functions, taken before a step can replace them.
"use strict";

// Turns a method into a function whose first argument is `this`.
const unbind = Function.prototype.bind.bind(Function.prototype.call);
const getter = (object, name) => unbind(Object.getOwnPropertyDescriptor(object, name).get);
const viewGetters = (prototype) => ({
  buffer: getter(prototype, "buffer"),
  byteOffset: getter(prototype, "byteOffset"),
  byteLength: getter(prototype, "byteLength"),
});
const TypedArray = Object.getPrototypeOf(Uint8Array);

module.exports = {
  // What only the isolate or Node can tell; each fills in its own.
  platform: { util: undefined, startedAt: 0 },

  unbind,
  apply: Reflect.apply,
  parse: JSON.parse,
  stringify: JSON.stringify,
  keys: Object.keys,
  hasOwn: Object.hasOwn,
  defineProperty: Object.defineProperty,
  getPrototypeOf: Object.getPrototypeOf,
  setPrototypeOf: Object.setPrototypeOf,
  isArray: Array.isArray,
  isView: ArrayBuffer.isView,
  now: Date.now,
  Error,
  Promise,
  Map,
  Uint8Array,
  ObjectPrototype: Object.prototype,
  ArrayPrototype: Array.prototype,
  tagOf: unbind(Object.prototype.toString),
  isPrototypeOf: unbind(Object.prototype.isPrototypeOf),
  slice: unbind(String.prototype.slice),
  indexOf: unbind(String.prototype.indexOf),
  charCodeAt: unbind(String.prototype.charCodeAt),
  toWellFormed: unbind(String.prototype.toWellFormed),
  promiseThen: unbind(Promise.prototype.then),
  functionText: unbind(Function.prototype.toString),
  dateToJSON: Date.prototype.toJSON,
  mapGet: unbind(Map.prototype.get),
  mapSet: unbind(Map.prototype.set),
  mapDelete: unbind(Map.prototype.delete),
  mapSize: getter(Map.prototype, "size"),
  mapForEach: unbind(Map.prototype.forEach),
  setSize: getter(Set.prototype, "size"),
  setForEach: unbind(Set.prototype.forEach),
  weakGet: unbind(WeakMap.prototype.get),
  weakSet: unbind(WeakMap.prototype.set),
  getTime: unbind(Date.prototype.getTime),
  toISOString: unbind(Date.prototype.toISOString),
  bufferLength: getter(ArrayBuffer.prototype, "byteLength"),
  typedName: getter(TypedArray.prototype, Symbol.toStringTag),
  typedGetters: viewGetters(TypedArray.prototype),
  dataViewGetters: viewGetters(DataView.prototype),
  unboxers: [Number, String, Boolean, BigInt].map((type) => unbind(type.prototype.valueOf)),

  // Whether a method or getter of a built-in class accepts the value: a test that can't be fooled.
  accepts(method, value) {
    try {
      method(value);
      return true;
    } catch {
      return false;
    }
  },
};
