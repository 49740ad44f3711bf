"""Times each job on the installed Python client and on the bare stub, in turns. Prints the milliseconds."""
import asyncio
import inspect
import json
import sys
import time
import uuid
from pathlib import Path

import grpc

import torpor
from torpor.v1 import api_pb2 as pb, api_pb2_grpc

flavour, endpoint, ca_file, token = sys.argv[1:]
IS_SYNC = flavour == "sync"
TURNS, WARM_UP, NAME = 100, 10, "echo"
SMALL, LARGE, CHUNK = b"x" * 1024, b"x" * (4 << 20), 256 << 10
METADATA = (("authorization", f"Bearer {token}"),)


async def done(value):
    return await value if inspect.isawaitable(value) else value


async def take(stream, is_last=lambda item: False):
    items = []
    if IS_SYNC:
        for item in stream:
            items.append(item)
            if is_last(item):
                break
    else:
        async for item in stream:
            items.append(item)
            if is_last(item):
                break
    return items


class Bare:
    def __init__(self):
        channel = (grpc if IS_SYNC else grpc.aio).secure_channel(
            endpoint, grpc.ssl_channel_credentials(Path(ca_file).read_bytes()),
            [("grpc.enable_http_proxy", 0)])
        self.stub = api_pb2_grpc.TorporStub(channel)

    def get(self):
        return self.stub.GetRunner(pb.GetRunnerRequest(name=NAME), metadata=METADATA)

    def send(self):
        request = pb.SendRequest(name=NAME, data=SMALL, idempotency_key=uuid.uuid4().hex, key_is_brief=True)
        return self.stub.Send(request, metadata=METADATA)

    async def ask(self):
        sent = await done(self.send())
        log = self.stub.ReadLog(pb.ReadLogRequest(name=NAME, from_seq=sent.from_seq, follow=True, kinds=[
            pb.EVENT_KIND_OUTPUT, pb.EVENT_KIND_DONE]), metadata=METADATA)
        await take(log, lambda response: any(event.kind == pb.EVENT_KIND_DONE and event.input == sent.input
                                             for event in response.events))
        log.cancel()

    async def events(self):
        log = self.stub.ReadLog(pb.ReadLogRequest(name=NAME, tail=500), metadata=METADATA)
        return [event.data for response in await take(log) for event in response.events]

    def exec(self):
        start = pb.ExecRequest(start=pb.ExecStart(name=NAME, command=["true"]))
        return take(self.stub.Exec(iter([start]), metadata=METADATA))

    def write(self, path, data):
        requests = (pb.WriteFileRequest(name=NAME, path=path, parts=[pb.FilePart(data=data[at:at + CHUNK])],
                                        end=at + CHUNK >= len(data)) for at in range(0, len(data), CHUNK))
        return self.stub.WriteFile(requests, metadata=METADATA)

    async def read(self, path):
        call = self.stub.ReadFile(pb.ReadFileRequest(name=NAME, path=path), metadata=METADATA)
        return b"".join(part.data for response in await take(call) for part in response.parts)


async def compare(turns, *jobs):
    samples = [[], []]
    for turn in range(WARM_UP + turns):
        for index in (turn % 2, 1 - turn % 2):
            start = time.perf_counter()
            await done(jobs[index]())
            samples[index].append((time.perf_counter() - start) * 1000)
    return [values[WARM_UP:] for values in samples]


async def main():
    connect = torpor.Client if IS_SYNC else torpor.AsyncClient
    client = connect(endpoints=[endpoint], ca_file=ca_file, token=token)
    runner, bare = await done(client.get(NAME)), Bare()

    async def ask():
        await done((await done(runner.ask(SMALL))).wait())

    jobs = {"get": (TURNS, lambda: client.get(NAME), bare.get),
            "send 1 KiB": (TURNS, lambda: runner.send(SMALL), bare.send),
            "ask 1 KiB": (TURNS, ask, bare.ask),
            "500 events": (TURNS // 5, lambda: take(runner.events(tail=500)), bare.events),
            "exec true": (TURNS, lambda: runner.exec(["true"]), bare.exec),
            "write 1 KiB": (TURNS, lambda: runner.write_file("s", SMALL), lambda: bare.write(b"s", SMALL)),
            "read 1 KiB": (TURNS, lambda: runner.read_file("s"), lambda: bare.read(b"s")),
            "write 4 MiB": (TURNS // 5, lambda: runner.write_file("l", LARGE),
                            lambda: bare.write(b"l", LARGE)),
            "read 4 MiB": (TURNS // 5, lambda: runner.read_file("l"), lambda: bare.read(b"l"))}
    print(json.dumps({title: await compare(*job) for title, job in jobs.items()}))
    await done(client.close())


asyncio.run(main())
