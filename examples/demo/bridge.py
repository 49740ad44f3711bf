"""A runner calls a model with a key that it never has, and reaches nothing else."""
import http.server
import json
import os
import secrets
import ssl
import subprocess
import threading
from pathlib import Path

from narration import check, step, torpor

HOST, ADDRESS = "api.model.test", "203.0.113.10"
KEY = f"sk-{secrets.token_hex(12)}"
CALL = f'curl -s https://{HOST}/v1/messages -H "x-api-key: $MODEL_KEY" -d {{}}'


class Model(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        key = self.headers["x-api-key"]
        reply = {"text": f"Your key, {key}, is {'right' if key == KEY else 'wrong'}.",
                 "usage": {"input_tokens": 700, "output_tokens": 300}}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode() + b"\n")

    def log_message(self, format: str, *arguments: object) -> None:
        pass


def start_model(folder: str) -> None:
    """A stand-in for a model's API. It changes the network and the mounts, which must be the demo's own."""
    key, certificate, hosts = (Path(folder, name) for name in ("model.key", "model.crt", "hosts"))
    hosts.write_text(f"127.0.0.1 localhost\n{ADDRESS} {HOST}\n")
    hosts.chmod(0o644)
    for command in (["ip", "address", "add", ADDRESS, "dev", "lo"],
                    ["mount", "--bind", str(hosts), "/etc/hosts"],
                    ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", f"/CN={HOST}",
                     "-addext", f"subjectAltName=DNS:{HOST}", "-keyout", str(key), "-out", str(certificate)]):
        subprocess.run(command, check=True, capture_output=True)
    os.environ["SSL_CERT_FILE"] = str(certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    server = http.server.HTTPServer((ADDRESS, 443), Model)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def in_runner(script: str) -> str:
    return torpor("exec", "caller", "--", "sh", "-c", script)


def show() -> None:
    with step("Store a model's key, and create a runner whose template has a credential for it"):
        torpor("secret", "set", "model-key", stdin=KEY)
        torpor("template", "apply", "examples/demo/caller.yaml")
        torpor("create", "caller", "--template", "caller")
    with step("Call the model: the bridge adds the key outside the sandbox, and masks the echo"):
        check("the sandbox has a placeholder", in_runner("echo $MODEL_KEY"), "torpor-placeholder")
        check("the model got the key, and the runner did not", json.loads(in_runner(CALL))["text"],
              f"Your key, {'*' * len(KEY)}, is right.")
    with step("Try another host, and the model again"):
        check("what is not listed fails", in_runner("curl -s https://elsewhere.test || echo no"), "no")
        check("the budget is spent", "budget" in in_runner(CALL), True)
    with step("Look at what it has used and contacted"):
        torpor("usage", "--runner", "caller")
        words = "audit", "--runner", "caller", "--kind", "dns", "--kind", "bridge"
        torpor(*words)
        events = map(json.loads, torpor(*words, "--json", show=False).splitlines())
        check("the audit has the call and both denials", {(e["verdict"], e["target"]) for e in events},
              {("allow", HOST), ("deny", HOST), ("deny", "elsewhere.test")})
