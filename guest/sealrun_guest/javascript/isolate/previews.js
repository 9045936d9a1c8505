// Makes `console.log` show what a promise or a collection's iterator holds, as Node does. Only V8 can tell.
const host = require("./host.js");
const { showAs } = require("./inspection.js");

const PENDING = 0;
const REJECTED = 2;

function peek(value) {
  const request = [value, 0];
  if (Object(value) !== value) throw new TypeError("Only an object can be looked into."); // V8 takes that on trust.
  host.peek(request);
  return request;
}

showAs(Promise, (promise, show) => {
  const [value, state] = peek(promise);
  const content = state === PENDING ? "<pending>" : `${state === REJECTED ? "<rejected> " : ""}${show(value)}`;
  return `${promise.constructor.name} { ${content} }`;
});

for (const Collection of [Map, Set]) {
  showAs({ prototype: Object.getPrototypeOf(new Collection().keys()) }, (iterator, show) => {
    const [flat, arePairs] = peek(iterator);
    let items = flat || [];
    if (arePairs) items = Array.from({ length: flat.length / 2 }, (_, i) => flat.slice(2 * i, 2 * i + 2));
    return `[${Collection.name} ${arePairs ? "Entries" : "Iterator"}] { ${show(items).slice(1, -1).trim()} }`;
  });
}
