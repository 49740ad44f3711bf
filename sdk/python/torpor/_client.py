"""The way into a cluster."""
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from torpor import _bundle, _config, _template
from torpor._config import LocalPath
from torpor._connection import Connection
from torpor._errors import AlreadyExists, InvalidArgument, NotFound, Unavailable
from torpor._runner import AsyncRunner, chunks, exists, new_key, new_name
from torpor._transport import Asyncio, Transport
from torpor.v1 import api_pb2 as pb

RETRY_FOR_S, RESUME_FOR_S = 10.0, 120.0


class AsyncClient:
    """With no `endpoints`, it finds its config as the CLI does. While schedulers are unavailable, a call is
    tried for `retry_for` seconds, and a log that was open for `resume_for`."""

    _transport: Transport = Asyncio()

    def __init__(self, config: LocalPath | None = None, *, endpoints: Sequence[str] | None = None,
                 ca_file: LocalPath | None = None, token: str | None = None, retry_for: float = RETRY_FOR_S,
                 resume_for: float = RESUME_FOR_S) -> None:
        self._connection = Connection(_config.load(config, endpoints, ca_file, token), self._transport,
                                      retry_for, resume_for)

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def stub(self) -> Any:
        """The generated stub, with the token, for the scheduler that is in use. It retries nothing. Its
        messages are in torpor.v1.api_pb2."""
        return self._connection.stub(self._connection.current, self._transport, with_token=True)

    async def close(self) -> None:
        """Ends all calls. Runners go on."""
        await self._connection.close()

    async def create(self, name: str | None = None, *, template: str = "", owner: str = "",
                     labels: Mapping[str, str] | None = None, key: str | None = None) -> AsyncRunner:
        """Returns once its sandbox is up. The name is NAME or REGION/NAME; with none, one is made up."""
        name = new_name() if name is None else name
        region, _, bare = name.rpartition("/")
        region = region or await self._find_home()
        request = pb.CreateRunnerInstanceRequest(name=bare, region=region, template=template, owner=owner,
                                                 labels=labels, idempotency_key=key or new_key())
        is_new = not key or not await exists(self._connection, name)
        runner = await self._connection.call("CreateRunnerInstance", request, repeat=True)
        return AsyncRunner(self._connection, runner, is_new=is_new)

    async def get(self, name: str) -> AsyncRunner:
        """It does not wake the runner."""
        runner = await self._connection.call("GetRunner", pb.GetRunnerRequest(name=name), repeat=True)
        return AsyncRunner(self._connection, runner)

    async def get_or_create(self, name: str, *, template: str = "", owner: str = "",
                            labels: Mapping[str, str] | None = None) -> AsyncRunner:
        """The options count only if the runner is new."""
        try:
            return await self.get(name)
        except NotFound:
            pass
        try:
            return await self.create(name, template=template, owner=owner, labels=labels)
        except AlreadyExists:
            return await self.get(name)

    async def list(self, *, labels: Mapping[str, str] | None = None,
                   region: str = "", partial: bool = False) -> Sequence[AsyncRunner]:
        """The runners that have all of these labels. A silent region is an error, unless `partial`."""
        request = pb.ListRunnersRequest(labels=labels, region=region, page_size=1000)
        pages = await self._connection.pages("ListRunners", request)
        if silent := [name for page in pages for name in page.unanswered_regions]:
            problem = f"the list lacks the runners of regions that do not answer: {', '.join(silent)}"
            if not partial:
                raise Unavailable(problem)
            warnings.warn(problem)
        return [AsyncRunner(self._connection, runner) for page in pages for runner in page.runners]

    async def push_code(self, name: str, folder: LocalPath) -> str:
        """Stores a folder as runner code, and returns NAME@VERSION."""
        archive = await self._transport.on_disk(lambda: _bundle.pack(Path(folder)))
        requests = [pb.PushCodeRequest(name=name, data=data) for data in chunks(archive)]
        code = await self._connection.call("PushCode", requests, repeat=True)
        return f"{code.name}@{code.version}"

    async def apply_template(self, /, name: str, **fields: Any) -> None:
        """Creates or replaces a template. The fields are those of the API's message Template."""
        try:
            template = json_format.ParseDict(fields, pb.Template(name=name))
        except json_format.ParseError as error:
            raise InvalidArgument(f"template {name}: {error}") from None
        _template.refuse_blanks(name, fields)
        await self._connection.call("ApplyTemplate", pb.ApplyTemplateRequest(template=template), repeat=True)

    async def set_secret(self, name: str, value: str, *, owner: str = "") -> None:
        """The tenant's, or with `owner` that user's own."""
        request = pb.SetSecretRequest(name=name, value=value, owner=owner)
        await self._connection.call("SetSecret", request, repeat=True)

    async def _find_home(self) -> str:
        """A create names its region, so that a repeat at another region's scheduler does not act there."""
        if len(self._connection.endpoints) == 1:
            return ""
        request = pb.ListRegionsRequest(only_local=True)
        found = await self._connection.call("ListRegions", request, repeat=True)
        return "" if found.regions[0].is_closed else str(found.regions[0].name)
