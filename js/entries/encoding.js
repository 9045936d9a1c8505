export { TextDecoder, TextDecoderStream, TextEncoder, TextEncoderStream } from "@exodus/bytes/encoding.js";
export { percentEncodeAfterEncoding } from "@exodus/bytes/whatwg.js";
