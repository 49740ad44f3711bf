"""A real S3 server on loopback, behind a proxy that can inject faults."""
import contextlib
import http.client
import http.server
import re
import socket
import subprocess
import threading
import types

from harness import until
from harness.servers import ceph

USER, PASSWORD, BUCKET, REGION = "torpor-tests", "not-a-real-secret", "fleet", "eu-test-1"
SERVER_PORT, PROXY_PORT = 9000, 9001
ENDPOINT = f"http://localhost:{PROXY_PORT}"


class QuietHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.answer(self)

    do_GET = do_PUT = do_POST = do_DELETE = serve

    def reply(self, status, content, length=None):
        self.send_response(status)
        self.send_header("content-length", len(content) if length is None else length)
        self.end_headers()
        self.wfile.write(content)

    def refuse(self, status, code):
        self.reply(status, f"<Error><Code>{code}</Code><Message>injected</Message></Error>".encode())


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False


class S3:
    def __init__(self, folder):
        self.folder = folder
        self.undo = contextlib.ExitStack()
        self.url = f"s3://{BUCKET}/some/prefix"
        self.env = {"AWS_ACCESS_KEY_ID": USER, "AWS_SECRET_ACCESS_KEY": PASSWORD, "AWS_REGION": REGION,
                    "AWS_ENDPOINT_URL": ENDPOINT}
        # Given a request, it returns None, an (HTTP status, S3 code), "stall", "cut" or "lost".
        self.fault = lambda request: None
        self.requests = []

    def open(self):
        self.undo.enter_context(ceph.serving(self.folder, SERVER_PORT, USER, PASSWORD))
        until(lambda: self.curl("s3", BUCKET, "-X", "PUT").returncode == 0, "Ceph's S3 gateway")
        self.serve(PROXY_PORT, self.relay)

    def serve(self, port, answer):
        server = Server(("127.0.0.1", port), QuietHandler)
        server.answer = answer
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.undo.callback(server.server_close)
        self.undo.callback(server.shutdown)

    def curl(self, service, path, *options):
        unsigned = ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"] if service == "s3" else []
        return subprocess.run(["curl", "-sf", "--noproxy", "*", "--aws-sigv4", f"aws:amz:{REGION}:{service}",
                               "--user", f"{USER}:{PASSWORD}", *unsigned, *options,
                               f"http://127.0.0.1:{SERVER_PORT}/{path}"], capture_output=True, text=True)

    def keys(self):
        return re.findall("<Key>(.*?)</Key>", self.curl("s3", f"{BUCKET}?list-type=2").stdout)

    def temporary_keys(self):
        form = f"Action=AssumeRole&Version=2011-06-15&RoleArn={ceph.ROLE_ARN}&RoleSessionName=tests"
        answer = self.curl("sts", "", "--data", form).stdout
        return [re.search(f"<{name}>(.*?)<", answer)[1]
                for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")]

    def relay(self, request):
        seen = types.SimpleNamespace(method=request.command, path=request.path, headers=request.headers,
                                     fault=self.fault(request), answered_bytes=0)
        self.requests.append(seen)
        if isinstance(seen.fault, tuple):
            return request.refuse(*seen.fault)
        if seen.fault == "stall":
            request.close_connection = True
            return request.connection.recv(1, socket.MSG_PEEK)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", SERVER_PORT)) as server:
            server.request(request.command, request.path, request.body, dict(request.headers))
            response = server.getresponse()
            content = response.read()
        seen.answered_bytes = len(content)
        request.close_connection = seen.fault is not None
        if seen.fault == "cut":
            request.reply(response.status, content[:len(content) // 2], len(content))
        elif seen.fault != "lost":
            request.reply(response.status, content)
