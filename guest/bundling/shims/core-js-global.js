// core-js keeps its state on the global object. This one is its own, so that a step sees none of that.
module.exports = { Array, Error, Function, Math, Object, String, Symbol, TypeError, WeakMap };
