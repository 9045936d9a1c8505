// `Promise.race` and `Promise.any`, in a step that uses them: they tell `work.js` which promises have lost.
"use strict";

const { Promise, apply, defineProperty, promiseThen } = require("./builtins.js");
const work = require("./work.js");

const { resolve } = Promise;

function watch(entrants, endsOnRejection) {
  const isPending = entrants.map(() => true);
  let isDecided = false;
  entrants.forEach((entrant, index) => {
    const settled = (decides) => {
      // A loser that the code went on to wait for is ordinary work again.
      isPending[index] = false;
      work.setLost(entrant, false);
      if (isDecided || !decides) return;
      isDecided = true;
      entrants.forEach((other, at) => {
        if (isPending[at]) work.setLost(other, true);
      });
    };
    promiseThen(entrant, () => settled(true), () => settled(endsOnRejection));
  });
}

function replace(name, endsOnRejection) {
  const original = Promise[name];
  // Written as a method, it has the original's name and is no constructor.
  const { [name]: value } = {
    [name](iterable) {
      if (this !== Promise || typeof iterable?.[Symbol.iterator] !== "function") return apply(original, this, [iterable]);
      let entrants;
      try {
        entrants = Array.from(iterable, (each) => apply(resolve, Promise, [each]));
      } catch (error) {
        return Promise.reject(error);
      }
      watch(entrants, endsOnRejection);
      return apply(original, this, [entrants]);
    },
  };
  defineProperty(Promise, name, { __proto__: null, value });
}

function install() {
  replace("race", true);
  replace("any", false);
}

module.exports = { install };
