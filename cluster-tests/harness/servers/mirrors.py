"""Small package repositories of the real formats, which the mock internet serves."""
import base64
import gzip
import hashlib
import json
import zipfile

from harness.servers.images import entry, tar, tool


def make_apt(root):
    """The package "greeter" has a library, a script that needs root, and a user of its own."""
    source = root / "source"
    for path, text in {
        "DEBIAN/control": "Package: greeter\nVersion: 1\nArchitecture: all\n"
                          "Maintainer: none\nDescription: greets\n",
        "DEBIAN/postinst": "#!/bin/sh -e\nuseradd --system greeter\ninstall -d -o greeter /var/lib/greeter\n",
        "usr/include/greeter.h": '#define GREETING "hello from apt"\n',
    }.items():
        (source / path).parent.mkdir(parents=True, exist_ok=True)
        (source / path).write_text(text)
        (source / path).chmod(0o755)
    tool("dpkg-deb", "--build", source, root / "greeter.deb")
    (root / "Packages").write_text(tool("dpkg-scanpackages", ".", cwd=root))


def make_pypi(root):
    wheel = root / "greeter/greeter-1-py3-none-any.whl"
    wheel.parent.mkdir()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("greeter.py", "print('hello from pip')")
        archive.writestr("greeter-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeter\nVersion: 1\n")
        archive.writestr("greeter-1.dist-info/WHEEL",
                         "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("greeter-1.dist-info/RECORD", "")
    (wheel.parent / "index.html").write_text(f'<!DOCTYPE html><a href="{wheel.name}">{wheel.name}</a>')


def make_npm(root, url):
    about = {"name": "greeter", "version": "1.0.0"}
    archive = gzip.compress(tar(entry("package/package.json", json.dumps(about).encode()),
                                entry("package/index.js", b"console.log('hello from npm')")))
    (root / "greeter.tgz").write_bytes(archive)
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(archive).digest()).decode()
    versions = {"1.0.0": {**about, "dist": {"tarball": f"{url}/greeter.tgz", "integrity": integrity}}}
    (root / "greeter").write_text(json.dumps({"name": "greeter", "versions": versions}))


def serve(internet, url):
    """At URL/apt, URL/pypi and URL/npm."""
    root = internet.folder / "mirrors"

    def answer(request):
        path = root / request.path.lstrip("/")
        path = path / "index.html" if path.is_dir() else path
        body = path.read_bytes() if path.is_file() else b""
        request.send_response(200 if path.is_file() else 404)
        request.send_header("content-type",
                            "text/html" if path.suffix == ".html" else "application/octet-stream")
        request.send_header("content-length", str(len(body)))
        request.end_headers()
        request.wfile.write(body)

    for name in "apt", "pypi", "npm":
        (root / name).mkdir(parents=True)
        internet.routes[name] = answer
    make_apt(root / "apt")
    make_pypi(root / "pypi")
    make_npm(root / "npm", f"{url}/npm")
