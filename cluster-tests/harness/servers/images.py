"""Images for tests, and Debian's docker-registry with a token server."""
import base64
import contextlib
import gzip
import hashlib
import http.server
import io
import json
import shutil
import subprocess
import tarfile
import threading
import time
import urllib.parse
from pathlib import Path

import jwt

from harness import machine, until
from harness.servers.internet import make_certificates

ARCHITECTURE = subprocess.run(["dpkg", "--print-architecture"], capture_output=True, text=True).stdout.strip()
APPLETS = "sh cat ls id env stat find sort mkdir rm touch ln mv readlink sleep head sha256sum chmod".split()


def tool(*words, **options):
    result = subprocess.run(words, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def entry(name, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size, info.mtime = len(data), 1000000000
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def folder(name, **fields):
    return entry(name, **{"type": tarfile.DIRTYPE, "mode": 0o755, **fields})


def link(name, target, type=tarfile.SYMTYPE):
    return entry(name, type=type, linkname=str(target))


def tar(*entries):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return output.getvalue()


def busybox():
    return [folder("usr/bin"), link("bin", "usr/bin"),
            entry("usr/bin/busybox", Path(shutil.which("busybox")).read_bytes(), mode=0o755),
            *(link(f"usr/bin/{applet}", "busybox") for applet in APPLETS),
            entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\nann:x:1000:1000::/home/ann:/bin/sh\n")]


def import_root(cluster, name, *entries):
    cluster.ok("image", "import", name, "-", stdin=tar(*busybox(), *entries))


class Layout:
    """An OCI layout that is written by hand, as no tool would make a hostile one."""

    def __init__(self, path):
        self.path, self.manifests = path, []
        (path / "blobs/sha256").mkdir(parents=True)
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def blob(self, kind, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(content).hexdigest()
        (self.path / "blobs/sha256" / digest).write_bytes(content)
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}",
                "size": len(content)}

    def image(self, *layers, architecture=ARCHITECTURE, diff_ids=None):
        platform = {"os": "linux", "architecture": architecture}
        diff_ids = diff_ids or [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers]
        config = self.blob("config.v1+json", {**platform, "rootfs": {"type": "layers", "diff_ids": diff_ids}})
        blobs = [self.blob("layer.v1.tar+gzip", gzip.compress(layer, 1)) for layer in layers]
        return {**self.document("manifest", config=config, layers=blobs), "platform": platform}

    def document(self, kind, **fields):
        return self.blob(f"{kind}.v1+json", {"schemaVersion": 2, **fields,
                                             "mediaType": f"application/vnd.oci.image.{kind}.v1+json"})

    def tag(self, name, descriptor):
        self.manifests.append({**descriptor, "annotations": {"org.opencontainers.image.ref.name": name}})
        (self.path / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": self.manifests}))
        return f"oci:{self.path}:{name}"


class TokenHandler(http.server.BaseHTTPRequestHandler):
    """Anyone may pull from public/, and the one user may do anything."""

    def do_GET(self):
        registry, login = self.server.registry, self.headers["authorization"]
        registry.logins.append(login)
        if login and login != "Basic " + base64.b64encode(registry.login.encode()).decode():
            return self.send_error(401)
        scopes = [scope.split(":")
                  for scope in urllib.parse.parse_qs(self.path.partition("?")[2]).get("scope", [])]
        access = [{"type": kind, "name": name, "actions": actions.split(",") if login else ["pull"]}
                  for kind, name, actions in scopes if login or name.startswith("public/")]
        certificate = "".join((registry.folder / "server.crt").read_text().splitlines()[1:-1])
        token = jwt.encode({"iss": "tests", "aud": "registry", "exp": int(time.time()) + 600,
                            "access": access},
                           (registry.folder / "server.key").read_text(), "ES256", {"x5c": [certificate]})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"token": token}).encode())

    def log_message(self, *arguments):
        pass


class RedirectHandler(http.server.BaseHTTPRequestHandler):
    """A front that sends every request on to the registry. It may first ask for a login of its own."""
    login = None

    def do_GET(self):
        if self.login and self.headers["authorization"] != f"Basic {base64.b64encode(self.login).decode()}":
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="front"')
        else:
            self.send_response(307)
            self.send_header("Location", f"http://{self.server.registry.address}{self.path}")
        self.end_headers()

    def log_message(self, *arguments):
        pass


class GuardedRedirectHandler(RedirectHandler):
    login = b"ann:a password"


class Registry:
    address, login = "127.0.0.1:5000", "ann:a password"

    def __init__(self, folder):
        self.folder, self.undo = folder, contextlib.ExitStack()
        self.logins = []  # The Authorization header of each request to the token server, or None.

    def open(self):
        self.folder.mkdir()
        make_certificates(self.folder)
        tokens = self.serve(TokenHandler)
        (self.folder / "config.yaml").write_text(json.dumps({
            "version": 0.1, "http": {"addr": self.address},
            "storage": {"filesystem": {"rootdirectory": str(self.folder / "data")}},
            "auth": {"token": {"realm": f"http://127.0.0.1:{tokens.server_port}/token", "service": "registry",
                               "issuer": "tests", "rootcertbundle": str(self.folder / "ca.crt")}}}))
        process = subprocess.Popen(["docker-registry", "serve", self.folder / "config.yaml"],
                                   stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.undo.callback(process.wait)
        self.undo.callback(process.kill)
        until(lambda: machine.is_listening("127.0.0.1", 5000), "the registry")

    def serve(self, handler):
        server = self.undo.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        server.registry = self
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.undo.callback(server.shutdown)
        return server

    def push(self, source, name, *options):
        skopeo(source, f"docker://{self.address}/{name}", "--dest-tls-verify=false", "--dest-creds",
               self.login, *options)
        return f"docker://{self.address}/{name}"


def skopeo(source, destination, *options):
    tool("skopeo", "--insecure-policy", "copy", *options, source, destination)
    return destination
