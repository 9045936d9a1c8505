import { setTimeout } from "node:timers/promises";

import { Code, ConnectError } from "@connectrpc/connect";

import { SealrunError } from "./errors.js";

/** How a call that is safe to repeat is tried again, when the server is away or asks for a wait. */
export interface RetryPolicy {
  /** Counting the first, so 1 turns retries off. 6 by default. */
  attempts: number;
  /** It doubles each time. 100 by default. */
  firstDelayMs: number;
  /** 5,000 by default. */
  maxDelayMs: number;
  /** The most waiting in all. 30,000 by default. */
  budgetMs: number;
}

export function retryPolicy(given: Partial<RetryPolicy> = {}): RetryPolicy {
  const { attempts = 6, firstDelayMs = 100, maxDelayMs = 5_000, budgetMs = 30_000 } = given;
  const policy = { attempts, firstDelayMs, maxDelayMs, budgetMs };
  for (const [name, value] of Object.entries(policy)) {
    if (!(value >= 0)) throw new TypeError(`retry.${name} must be a number, and not negative.`);
  }
  return policy;
}

/** The attempts of one call. */
export class Retries {
  #failures = 0;
  #waitedMs = 0;

  constructor(
    private readonly policy: RetryPolicy,
    private readonly repeatable: boolean,
    private readonly interruption: () => AbortSignal,
  ) {}

  /** Waits until the next attempt is due, or throws `error` if there is to be none. */
  async waitOrThrow(error: unknown): Promise<void> {
    const { code, retryAfterMs } = SealrunError.from(error);
    const mayPass = code === "UNAVAILABLE" || (code === "RESOURCE_EXHAUSTED" && retryAfterMs !== undefined);
    const { attempts, firstDelayMs, maxDelayMs, budgetMs } = this.policy;
    // Half of each delay is fixed and half is random, so that clients spread out.
    const backoffMs = (Math.min(firstDelayMs * 2 ** this.#failures, maxDelayMs) * (1 + Math.random())) / 2;
    const delayMs = (retryAfterMs ?? 0) + backoffMs;
    this.#failures += 1;
    this.#waitedMs += delayMs;
    if (!this.repeatable || !mayPass || this.#failures >= attempts || this.#waitedMs > budgetMs) throw error;
    try {
      await setTimeout(delayMs, undefined, { signal: this.interruption() });
    } catch {
      throw new SealrunError(new ConnectError("The call was aborted.", Code.Canceled));
    }
  }
}
