"""What can go wrong, as types."""
from collections.abc import Sequence

import grpc

from torpor._values import Event


class TorporError(Exception):
    """The base of every error that the client raises, except the OSError of a local file."""

    reason: str | None = None
    """A word such as "rate_limited", if the server has sent one. Unlike the message, it never changes."""


class ConfigError(TorporError):
    """The client's config is missing or wrong."""


class InvalidArgument(TorporError):
    pass


class NotFound(TorporError):
    pass


class RunnerReplaced(NotFound):
    """The handle's runner was deleted, and a newer runner has its name."""


class AlreadyExists(TorporError):
    pass


class Unauthenticated(TorporError):
    pass


class PermissionDenied(TorporError):
    pass


class FailedPrecondition(TorporError):
    pass


class RunnerFailed(FailedPrecondition):
    """The runner cannot start. The input stays in its inbox."""


class Aborted(TorporError):
    """The work was given up, and the runner is as it was."""


class LimitExceeded(TorporError):
    pass


class RateLimited(LimitExceeded):
    """The tenant has exceeded its limit of calls a second, also while the client retried."""


class Unavailable(TorporError):
    """The call may or may not have taken effect."""


class TimedOut(TorporError):
    pass


class UnsafePath(TorporError):
    """A download would have written outside its destination."""


class InputError(TorporError):
    """An input has ended badly. `outputs` has what it had produced."""

    def __init__(self, message: str, input: int = 0, outputs: Sequence[Event] = (),
                 exit: int | None = None) -> None:
        super().__init__(message)
        self.input = input
        self.outputs = list(outputs)
        self.exit = exit


class InputCancelled(InputError):
    pass


class InputSetAside(InputError):
    """It kept crashing the runner."""


class InputFailed(InputError):
    """Its handler has raised an error, or its command has exited with the status `exit`."""


_BY_CODE: dict[str, type[TorporError]] = {
    "INVALID_ARGUMENT": InvalidArgument, "NOT_FOUND": NotFound, "ALREADY_EXISTS": AlreadyExists,
    "UNAUTHENTICATED": Unauthenticated, "PERMISSION_DENIED": PermissionDenied, "ABORTED": Aborted,
    "FAILED_PRECONDITION": FailedPrecondition, "RESOURCE_EXHAUSTED": LimitExceeded,
    "UNAVAILABLE": Unavailable, "DEADLINE_EXCEEDED": TimedOut,
}
_BY_REASON: dict[tuple[str, str | None], type[TorporError]] = {
    ("RESOURCE_EXHAUSTED", "rate_limited"): RateLimited, ("NOT_FOUND", "runner_replaced"): RunnerReplaced,
}


def from_status(status: grpc.RpcError, endpoint: str) -> TorporError:
    code, message = status.code().name, status.details() or ""
    trailers = {key: str(value) for key, value in status.trailing_metadata() or ()}
    if "torpor-answered" not in trailers:
        message = f"call {endpoint}: {message}"
        if code in ("UNKNOWN", "INTERNAL", "CANCELLED"):  # gRPC has several names for a broken connection.
            code = "UNAVAILABLE"
    reason = trailers.get("torpor-reason")
    error = _BY_REASON.get((code, reason), _BY_CODE.get(code, TorporError))(message)
    error.reason = reason
    return error
