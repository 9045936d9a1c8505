// Gives, as JSON, { code, shifts } or { message, offset }. Offsets and columns count UTF-16 units.
// `shifts` has [line, column, column as given] for each token that has moved against the one before.
function stripTypes(source) {
  let result;
  try {
    result = sucrase.transform(source, {
      transforms: ["typescript"],
      disableESTransforms: true,
      filePath: "step.ts",
      sourceMapOptions: { compiledFilename: "step.js" },
    });
  } catch (error) {
    const message = error.message.replace(/^Error transforming step\.ts: | \(\d+:\d+\)$/g, "");
    return JSON.stringify({ message, offset: error.pos ?? 0, tooDeep: error instanceof RangeError });
  }
  const shifts = [];
  let given = 0;
  result.sourceMap.mappings.split(";").forEach((segments, line) => {
    let column = 0;
    let shift = 0;
    for (const segment of segments.split(",").filter(Boolean)) {
      const [columnStep, , , givenStep = 0] = decodeVlq(segment);
      column += columnStep;
      given += givenStep;
      if (given - column !== shift) shifts.push([line, column, given]);
      shift = given - column;
    }
  });
  return JSON.stringify({ code: result.code, shifts });
}

function decodeVlq(segment) {
  const numbers = [];
  let value = 0;
  let bits = 0;
  for (const letter of segment) {
    const digit = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/".indexOf(letter);
    value |= (digit & 31) << bits;
    bits += 5;
    if (digit & 32) continue;
    numbers.push(value & 1 ? -(value >> 1) : value >> 1);
    value = bits = 0;
  }
  return numbers;
}
