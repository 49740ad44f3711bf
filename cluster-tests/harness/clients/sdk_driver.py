"""Makes the calls that a test writes to stdin on the installed Python client, `sync` or `asyncio`."""
import asyncio
import base64
import dataclasses
import datetime
import inspect
import json
import sys

import torpor
from torpor.v1 import api_pb2

IS_SYNC = sys.argv[1] == "sync"
handles, heard = [torpor], []


def decode(value):
    if "$bytes" in value:
        return base64.b64decode(value["$bytes"])
    return (lambda data: heard.append([value["$callback"], data])) if "$callback" in value else value


def encode(value):
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, datetime.datetime):
        return value.timestamp()
    if isinstance(value, torpor.Event) or dataclasses.is_dataclass(value):
        names = set(dir(value)) - set(dir(()))
        return {"$record": {name: encode(getattr(value, name)) for name in names if name[0] != "_"}}
    if isinstance(value, list):
        return [encode(item) for item in value]
    if value is None or isinstance(value, (str, int, float, dict)):
        return value
    handles.append(value)
    return {"$handle": len(handles) - 1}


def perform(on, name, args, options):
    target = handles[on]
    if name == "Client":
        return (torpor.Client if IS_SYNC else torpor.AsyncClient)(**options)
    if name == "attribute":
        return getattr(target, args[0])
    if name == "next":
        return next(target, None) if IS_SYNC else anext(target, None)
    if name == "leave":
        return leave(target)
    if name == "raw_get":
        return raw_get(target, *args)
    return getattr(target, name)(*args, **options)


async def leave(target):
    if IS_SYNC:
        with target:
            return
    async with target:
        return


async def raw_get(client, name):
    call = client.stub.GetRunner(api_pb2.GetRunnerRequest(name=name))
    return (call if IS_SYNC else await call).id


async def main():
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            value = perform(**json.loads(line, object_hook=decode))
            answer = {"value": encode(await value if inspect.isawaitable(value) else value)}
        except (torpor.TorporError, OSError) as error:
            kind = "OSError" if isinstance(error, OSError) else type(error).__name__
            answer = {"error": {"kind": kind, "message": str(error),
                                **{name: encode(value) for name, value in vars(error).items()}}}
        print(json.dumps({**answer, "heard": encode(heard)}), flush=True)
        heard.clear()


asyncio.run(main())
