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

export function fromStatus({ code, details, metadata }: ServiceError, endpoint: string): errors.TorporError {
  if (details.startsWith("Request message serialization failure")) return new errors.InvalidArgument(details);
  if (!metadata.get("torpor-answered").length) {
    details = `call ${endpoint}: ${details}`;
    if (BROKEN.includes(code)) code = status.UNAVAILABLE;
  }
  if (code === status.RESOURCE_EXHAUSTED && details.endsWith(" calls a second")) return new errors.RateLimited(details);
  if (code === status.NOT_FOUND && details.endsWith(", and another has its name"))
    return new errors.RunnerReplaced(details);
  return new (BY_CODE[code] ?? errors.TorporError)(details);
}
