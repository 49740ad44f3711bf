/** gRPC's statuses, as the client's errors. */
import { type ServiceError, status } from "@grpc/grpc-js";

import * as errors from "./errors.js";

const BY_CODE: Partial<Record<status, typeof errors.TorporError>> = {
  [status.INVALID_ARGUMENT]: errors.InvalidArgument,
  [status.NOT_FOUND]: errors.NotFound,
  [status.ALREADY_EXISTS]: errors.AlreadyExists,
  [status.UNAUTHENTICATED]: errors.Unauthenticated,
  [status.PERMISSION_DENIED]: errors.PermissionDenied,
  [status.FAILED_PRECONDITION]: errors.FailedPrecondition,
  [status.ABORTED]: errors.Aborted,
  [status.RESOURCE_EXHAUSTED]: errors.LimitExceeded,
  [status.UNAVAILABLE]: errors.Unavailable,
  [status.DEADLINE_EXCEEDED]: errors.TimedOut,
};
/** gRPC has several names for a broken connection. */
const BROKEN = [status.UNKNOWN, status.INTERNAL, status.CANCELLED];

function typeOf(code: status, reason: string | undefined): typeof errors.TorporError {
  if (code === status.RESOURCE_EXHAUSTED && reason === "rate_limited") return errors.RateLimited;
  if (code === status.NOT_FOUND && reason === "runner_replaced") return errors.RunnerReplaced;
  return BY_CODE[code] ?? errors.TorporError;
}

export function fromStatus({ code, details, metadata }: ServiceError, endpoint: string): errors.TorporError {
  // grpc-js reports a request that it cannot encode as INTERNAL, and only its text says so.
  if (details.startsWith("Request message serialization failure")) return new errors.InvalidArgument(details);
  if (!metadata.get("torpor-answered").length) {
    details = `call ${endpoint}: ${details}`;
    if (BROKEN.includes(code)) code = status.UNAVAILABLE;
  }
  const reason = metadata.get("torpor-reason")[0]?.toString();
  return Object.assign(new (typeOf(code, reason))(details), { reason });
}
