/** What can go wrong, as types. */
import type { Event } from "./values.js";

/** The base of every error that the client throws, except a local file's error and an abort signal's reason. */
export class TorporError extends Error {
  override name = this.constructor.name;
  /** A word such as "rate_limited", if the server has sent one. Unlike the message, it never changes. */
  reason: string | undefined;
}

/** The client's config is missing or wrong. */
export class ConfigError extends TorporError {}
export class InvalidArgument extends TorporError {}
export class NotFound extends TorporError {}
/** The handle's runner was deleted, and a newer runner has its name. */
export class RunnerReplaced extends NotFound {}
export class AlreadyExists extends TorporError {}
export class Unauthenticated extends TorporError {}
export class PermissionDenied extends TorporError {}
export class FailedPrecondition extends TorporError {}
/** The runner cannot start. The input stays in its inbox. */
export class RunnerFailed extends FailedPrecondition {}
/** The work was given up, and the runner is as it was. */
export class Aborted extends TorporError {}
export class LimitExceeded extends TorporError {}
/** The tenant has exceeded its limit of calls a second, also while the client retried. */
export class RateLimited extends LimitExceeded {}
/** The call may or may not have taken effect. */
export class Unavailable extends TorporError {}
export class TimedOut extends TorporError {}
/** A download would have written outside its destination. */
export class UnsafePath extends TorporError {}

/** An input has ended badly. `outputs` has what it had produced. */
export class InputError extends TorporError {
  constructor(
    message: string,
    readonly input: number,
    readonly outputs: readonly Event[],
    readonly exit: number | undefined,
  ) {
    super(message);
  }
}

export class InputCancelled extends InputError {}
/** It kept crashing the runner. */
export class InputSetAside extends InputError {}
/** Its handler has thrown, or its command has exited with the status `exit`. */
export class InputFailed extends InputError {}
