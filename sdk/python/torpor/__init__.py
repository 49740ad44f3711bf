"""The client of Torpor, a self-hosted fleet for AI agents."""
from torpor._blocking import Client, Events, Reply, Runner
from torpor._client import AsyncClient
from torpor._errors import (Aborted, AlreadyExists, ConfigError, FailedPrecondition, InputCancelled,
                            InputError, InputFailed, InputSetAside, InvalidArgument, LimitExceeded, NotFound,
                            PermissionDenied, RateLimited, RunnerFailed, RunnerReplaced, TimedOut,
                            TorporError, Unauthenticated, Unavailable, UnsafePath)
from torpor._events import AsyncEvents
from torpor._reply import AsyncReply
from torpor._runner import AsyncRunner
from torpor._values import Event, ExecResult, FileInfo, RunnerInfo, Sent, Snapshot, Timer

__all__ = [
    "Client", "Runner", "Reply", "Events", "AsyncClient", "AsyncRunner", "AsyncReply", "AsyncEvents",
    "Event", "ExecResult", "FileInfo", "RunnerInfo", "Sent", "Snapshot", "Timer",
    "TorporError", "Aborted", "AlreadyExists", "ConfigError", "FailedPrecondition", "InputCancelled",
    "InputError", "InputFailed", "InputSetAside", "InvalidArgument", "LimitExceeded", "NotFound",
    "PermissionDenied", "RateLimited", "RunnerFailed", "RunnerReplaced", "TimedOut", "Unauthenticated",
    "Unavailable", "UnsafePath",
]
