// undici's tree of well-known header names only saves time, and building it takes more than a step would save.
module.exports = { tree: { lookup: () => null } };
