"""What a client must cope with, and a sound scheduler does not do when asked."""
import contextlib
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import yaml

LARGE_BYTES = 4096


class LossyLink:
    """Leads one connection to a scheduler. From the first large request on it drops the answers, and hangs up
    once the request has taken effect."""

    def __init__(self, endpoint, has_taken_effect):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(60)
        self.endpoint = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.has_lost = False
        self.thread = threading.Thread(target=self.relay, args=(endpoint, has_taken_effect))

    def relay(self, endpoint, has_taken_effect):
        with self.listener:
            client = self.listener.accept()[0]
        with client, socket.create_connection(endpoint.split(":")) as server:
            is_mute = False
            while not (is_mute and has_taken_effect()):
                for source in select.select([client, server], [], [], 0.02)[0]:
                    if not (data := source.recv(1 << 20)):
                        return
                    is_mute |= source is client and len(data) >= LARGE_BYTES
                    if source is client or not is_mute:
                        (server if source is client else client).sendall(data)
            self.has_lost = True

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.thread.join(60)


class FakeScheduler(grpc.GenericRpcHandler):
    """It knows one runner. ReadFile sends `parts`; any other call is noted in `requests`, and UNAVAILABLE."""

    def __init__(self, pb):
        self.pb, self.parts, self.requests = pb, [], []

    def service(self, details):
        if details.method == "/grpc.health.v1.Health/Check":
            return grpc.unary_unary_rpc_method_handler(lambda request, context: b"\x08\x01")
        method = self.pb.DESCRIPTOR.services_by_name["Torpor"].methods_by_name[details.method.split("/")[-1]]

        def serve(requests, context):
            request = getattr(self.pb, method.input_type.name).FromString(next(requests))
            if method.name == "GetRunner":
                yield self.pb.Runner(name="fake", id="1", region="a")
            elif method.name == "ReadFile":
                yield self.pb.ReadFileResponse()
                yield self.pb.ReadFileResponse(parts=self.parts)
            else:
                self.requests.append(request)
                context.abort(grpc.StatusCode.UNAVAILABLE, "it may have been done")
        return grpc.stream_stream_rpc_method_handler(serve, None, lambda answer: answer.SerializeToString())

    @contextlib.contextmanager
    def serving(self, scheduler_config, host="127.0.0.1"):
        """With a real scheduler's certificate. Gives the endpoint."""
        tls = yaml.safe_load(scheduler_config.read_text())["tls"]
        pair = [Path(scheduler_config.parent, tls[key]).read_bytes() for key in ("key_file", "cert_file")]
        with ThreadPoolExecutor(2) as pool:
            server = grpc.server(pool, [self])
            port = server.add_secure_port(f"{host}:0", grpc.ssl_server_credentials([pair]))
            server.start()
            try:
                yield f"{host}:{port}"
            finally:
                server.stop(None).wait()
