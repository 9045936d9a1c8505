// fetch-blob's classes, with what the standard has gained since and the conversions that the package leaves out.
const { Blob, File } = require("../vendor/blob.js");
const { keepWhenCloned } = require("./clone.js");
const { showFields } = require("./inspection.js");

const { slice } = Blob.prototype;
const typeAsGiven = Object.getOwnPropertyDescriptor(Blob.prototype, "type").get;

// The nearest whole number; of two, the even one.
function position(value) {
  if (value === undefined) return undefined;
  const nearest = Math.round(+value) || 0;
  return nearest - value === 0.5 && nearest % 2 ? nearest - 1 : nearest;
}

Object.assign(Blob.prototype, {
  async bytes() {
    return new Uint8Array(await this.arrayBuffer());
  },

  slice(start = undefined, end = undefined, type = undefined) {
    return slice.call(this, position(start), position(end), type);
  },
});
Object.defineProperty(Blob.prototype, "type", {
  get() {
    return typeAsGiven.call(this).toLowerCase();
  },
});
// The package takes any look-alike for an instance, also of a step's own subclass.
delete Blob[Symbol.hasInstance];
delete File[Symbol.hasInstance];

showFields(Blob, ["size", "type"]);
showFields(File, ["size", "type", "name", "lastModified"]);
keepWhenCloned(Blob, (blob) => {
  const { type, name, lastModified } = blob;
  return blob instanceof File ? new File([blob], name, { type, lastModified }) : new Blob([blob], { type });
});

module.exports = { Blob, File };
