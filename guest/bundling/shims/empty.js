// Stands for a module that is loaded, but never used by the parts that we call.
module.exports = {};
