import { randomUUID } from "node:crypto";

const MAY_HOLD_A_LONG_INTEGER = /\d{16}/;
const QUOTE_ESCAPE_OR_NUMBER = /"|\\.|-?\d[\d.eE+-]*/g;
const LONG_INTEGER = /^-?\d{16,}$/;

/** `JSON.parse`, but an integer whose digits a number would change becomes a bigint. */
export function parseJson(text: string): unknown {
  if (!MAY_HOLD_A_LONG_INTEGER.test(text)) return JSON.parse(text);
  // Node 20 shows a reviver no source text, so such integers pass through the parser as marked strings.
  const marker = randomUUID();
  let inString = false;
  const marked = text.replace(QUOTE_ESCAPE_OR_NUMBER, (token) => {
    if (token === '"') inString = !inString;
    const wouldChange = !inString && LONG_INTEGER.test(token) && String(Number(token)) !== token;
    return wouldChange ? `"${marker}${token}"` : token;
  });
  return JSON.parse(marked, (_, value: unknown) =>
    typeof value === "string" && value.startsWith(marker) ? BigInt(value.slice(marker.length)) : value,
  );
}
