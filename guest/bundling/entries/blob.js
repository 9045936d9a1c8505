export { Blob } from "fetch-blob";
export { File } from "fetch-blob/file.js";
