"""The web server behind every mock name. The first part of a path picks what it does."""
import hashlib
import http.server
import json
import os
import subprocess
import types
import urllib.parse

INPUT_TOKENS, OUTPUT_TOKENS, WORDS = 100, 20, ["Hello", " from", " the", " mock"]


class WebHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def read_body(self):
        if self.headers["transfer-encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline() or b"0", 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def serve(self):
        internet = self.server.internet
        self.body = self.read_body()
        internet.requests.append(types.SimpleNamespace(method=self.command, path=self.path,
                                                       headers=self.headers,
                                                       body=self.body, client=self.client_address))
        word = urllib.parse.urlsplit(self.path).path.split("/")[1]
        if word in internet.routes:
            internet.routes[word](self)
        else:
            getattr(self, f"serve_{word}", lambda: self.reply("hello"))()

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve

    def begin(self, status=200, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def reply(self, content, status=200, **headers):
        if isinstance(content, dict):
            content, headers = json.dumps(content), {"content_type": "application/json", **headers}
        content = content.encode() if isinstance(content, str) else content
        self.begin(status, content_length=len(content), **headers)
        if self.command != "HEAD":
            self.wfile.write(content)

    def stream(self, parts, content_type="text/event-stream"):
        self.begin(transfer_encoding="chunked", content_type=content_type)
        for part in parts:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(part.encode()), part.encode()))
        self.wfile.write(b"0\r\n\r\n")

    def serve_digest(self):
        self.reply(hashlib.sha256(self.body).hexdigest())

    def serve_git(self):
        """The repositories in the internet's folder."""
        url = urllib.parse.urlsplit(self.path)
        variables = {"GIT_PROJECT_ROOT": str(self.server.internet.folder), "GIT_HTTP_EXPORT_ALL": "1",
                     "PATH_INFO": url.path.removeprefix("/git"), "QUERY_STRING": url.query,
                     "REMOTE_USER": "user",
                     "REQUEST_METHOD": self.command, "CONTENT_TYPE": self.headers.get("content-type", ""),
                     "HTTP_CONTENT_ENCODING": self.headers.get("content-encoding", ""),
                     "CONTENT_LENGTH": str(len(self.body))}
        output = subprocess.run(["git", "http-backend"], input=self.body, env={**os.environ, **variables},
                                stdout=subprocess.PIPE).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        self.reply(content, **dict(line.split(": ", 1) for line in head.decode().split("\r\n")))

    def serve_v1(self):
        request = json.loads(self.body)
        whole, events = anthropic_reply() if "/messages" in self.path else openai_reply(request)
        self.stream(events) if request.get("stream") else self.reply(whole)


def anthropic_reply():
    message = {"id": "m", "type": "message", "role": "assistant", "model": "mock", "content": [],
               "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1}}
    events = [{"type": "message_start", "message": message},
              {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
              *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}}
                for word in WORDS),
              {"type": "content_block_stop", "index": 0},
              {"type": "message_delta", "delta": {"stop_reason": "end_turn"},
               "usage": {"output_tokens": OUTPUT_TOKENS}},
              {"type": "message_stop"}]
    return ({**message, "content": [{"type": "text", "text": "".join(WORDS)}],
             "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}},
            [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events])


def openai_reply(request):
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    chunks = [{"choices": [{"index": 0, "delta": {"role": "assistant", "content": word},
                            "finish_reason": "stop" if word == WORDS[-1] else None}], "usage": None}
              for word in WORDS]
    if "stream_options" in request:
        chunks.append({"choices": [], "usage": usage})
    message = {"role": "assistant", "content": "".join(WORDS)}
    return ({"id": "c", "model": "mock", "choices": [{"index": 0, "message": message}], "usage": usage},
            [f"data: {json.dumps({'id': 'c', 'model': 'mock', **chunk})}\n\n"
             for chunk in chunks] + ["data: [DONE]\n\n"])
