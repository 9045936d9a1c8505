export { Client, type ClientOptions, type RunOptions } from "./client.js";
export { SealrunError, StepFailure } from "./errors.js";
export { Outcome, type RunEvent } from "./outcome.js";
export type { StepOptions } from "./step.js";
export { Json } from "./values.js";
