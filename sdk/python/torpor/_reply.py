"""What a runner makes of one input."""
import json
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

from torpor._errors import InputCancelled, InputError, InputFailed, InputSetAside, RunnerFailed, TorporError
from torpor._values import Event, Sent

if TYPE_CHECKING:
    from torpor._runner import AsyncRunner

OnInterrupted = Callable[[list[Event]], object]


class AsyncReply:
    """An iteration yields each output once, as it comes, and raises an InputError if the input ends badly.
    `outputs` has those so far. `exit` is the command's status at the end, for `mode: per_input`.

    If the turn is interrupted and starts again, the outputs that it has abandoned leave `outputs`."""

    def __init__(self, runner: "AsyncRunner", sent: Sent, timeout: float | None,
                 on_interrupted: OnInterrupted | None) -> None:
        self.input = sent.input
        self.outputs: list[Event] = []
        self.exit: int | None = None
        self._runner = runner
        self._events = runner.events(sent.from_seq, kinds=("output", "done", "system"), follow=True,
                                     timeout=timeout)
        self._status: str | None = None
        self._error = ""
        self._on_interrupted = on_interrupted
        self._yielded_seq = 0

    def __aiter__(self) -> "AsyncReply":
        return self

    async def __anext__(self) -> Event:
        if output := await self._next_to_yield():
            return output
        raise StopAsyncIteration

    async def __aenter__(self) -> "AsyncReply":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def wait(self) -> list[Event]:
        """Waits for the end, and returns all outputs."""
        while await self._next():
            pass
        return self.outputs

    async def text(self, separator: str = "\n") -> str:
        """Waits for the end, and returns all outputs as one text."""
        return separator.encode().join(output.data for output in await self.wait()).decode(errors="replace")

    async def cancel(self) -> None:
        """Stops the input. The reply then ends with InputCancelled."""
        await self._runner.cancel(self.input)

    def close(self) -> None:
        """Stops listening. The input goes on."""
        self._events.close()

    async def _next_to_yield(self) -> Event | None:
        if output := await self._next():
            self._yielded_seq = output.seq
        return output

    async def _next(self) -> Event | None:
        while self._status is None:
            event = await anext(self._events, None)
            if event is None:
                raise TorporError(f"the reply to input {self.input} was closed before its end")
            if event.kind == "system":
                await self._take_system_event(event)
            elif event.input == self.input and event.kind == "output":
                self.outputs.append(event)
                return event
            elif event.input == self.input:
                done = json.loads(event.data)
                self._status, self.exit = done["status"], done.get("exit")
                self._error = done.get("error", "")
                self.close()
        if self._status != "handled" or self.exit:
            raise self._failure()
        return None

    def _abandon(self, from_seq: int) -> None:
        abandoned = [output for output in self.outputs if output.seq >= from_seq]
        del self.outputs[len(self.outputs) - len(abandoned):]
        if self._on_interrupted:
            self._on_interrupted(abandoned)
        elif yielded := sum(output.seq <= self._yielded_seq for output in abandoned):
            warnings.warn(f"input {self.input} of {self._runner.name} was interrupted and starts again, so "
                          f"{yielded} of the outputs so far no longer count; pass on_interrupted to ask()")

    async def _take_system_event(self, event: Event) -> None:
        fields = json.loads(event.data)
        if fields.get("event") == "interrupted" and event.input == self.input:
            self._abandon(fields["from_seq"])
        elif fields.get("event") == "failed":
            # With a key that was used before, the event may be an old one.
            info = await self._runner.refresh()
            if info.state == "failed":
                raise RunnerFailed(f'runner "{info.name}" could not start: {info.problem}; input '
                                   f"{self.input} waits for a wake")

    def _failure(self) -> InputError:
        kind, what = {
            "handled": (InputFailed, f"has exited with status {self.exit}"),
            "failed": (InputFailed, f"has failed: {self._error}"),
            "cancelled": (InputCancelled, "was cancelled"),
            "set_aside": (InputSetAside, "was set aside, as it keeps crashing the runner"),
        }.get(self._status or "", (InputError, f"has ended as {self._status}"))
        return kind(f"input {self.input} of {self._runner.name} {what}", self.input, self.outputs, self.exit)
