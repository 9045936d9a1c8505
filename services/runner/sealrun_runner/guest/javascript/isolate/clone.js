const { deserialize, serialize } = require("../vendor/clone.js");
const { DOMException } = require("./exception.js");

function structuredClone(value) {
  try {
    return deserialize(serialize(value));
  } catch (error) {
    if (!`${error?.message}`.startsWith("unable to serialize")) throw error;
    throw new DOMException(`A ${error.message.split(" ").pop()} could not be cloned.`, "DataCloneError");
  }
}

module.exports = { structuredClone };
