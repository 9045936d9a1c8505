// Makes `console.log` show an object as Node shows it, where the package's own fields would show otherwise.
const INSPECT = Symbol.for("nodejs.util.inspect.custom");

// `describe(object, show)` gives the text; `show(value)` is the text of any other value.
function showAs(Class, describe) {
  function custom(depth, options, inspect) {
    return describe(this, (value) => inspect(value, { ...options, depth }));
  }
  Object.defineProperty(Class.prototype, INSPECT, { value: custom, writable: true, configurable: true });
}

// Shows the class's name and the values of these properties.
function showFields(Class, names) {
  // An object of a class with the same name, so that the name counts when lines are broken.
  const Shown = { [Class.name]: class {} }[Class.name];
  showAs(Class, (object, show) => show(Object.assign(new Shown(), ...names.map((name) => ({ [name]: object[name] })))));
}

// Gives each class the name that it has in this object, and that its bundle shortened.
function restoreNames(classes) {
  for (const [value, Class] of Object.entries(classes)) Object.defineProperty(Class, "name", { value });
  return classes;
}

module.exports = { restoreNames, showAs, showFields };
