// Gives Node the newer built-ins that the isolate has, so that adding an import takes none of them away.
"use strict";

// Loading them takes several milliseconds, so only a step that may use one pays.
const MAY_USE = new RegExp(
  [
    String.raw`\b(?:groupBy|withResolvers|fromAsync|isError|Iterator|yield|transfer(?:ToFixedLength)?)\b`,
    String.raw`\b(?:union|intersection|(?:symmetricD|d)ifference|isSubsetOf|isSupersetOf|isDisjointFrom)\b`,
    String.raw`\b(?:to|from|setFrom)(?:Base64|Hex)\b|\.(?:try|escape|detached)\b`,
    // These give iterators, which have helpers such as `map` and `toArray`.
    String.raw`\.(?:keys|values|entries)\(\s*\)|\.matchAll\(|Symbol\.iterator`,
  ].join("|"),
);

function supplyBuiltIns(source) {
  if (MAY_USE.test(source)) require("../vendor/language.js");
}

module.exports = { supplyBuiltIns };
