"""A cluster's etcd, as its scheduler reaches it."""
import base64
import http.client
import json
import ssl
from pathlib import Path

import grpc
import yaml


def encode(data):
    return base64.b64encode(data).decode()


class Etcd:
    def __init__(self, cluster, member=0, scheduler="scheduler-1"):
        config = yaml.safe_load((cluster.folder / scheduler / "config.yaml").read_text())["etcd"]
        context = ssl.create_default_context(cafile=config["tls"]["ca_file"])
        context.load_cert_chain(config["tls"]["cert_file"], config["tls"]["key_file"])
        self.address, self.tls = config["endpoints"][member].removeprefix("https://"), config["tls"]
        self.connection = http.client.HTTPSConnection(self.address, context=context)

    @classmethod
    def at(cls, address):
        """One that has no TLS."""
        etcd = cls.__new__(cls)
        etcd.connection = http.client.HTTPConnection(address)
        return etcd

    def open_channel(self):
        files = (Path(self.tls[key]).read_bytes() for key in ("ca_file", "key_file", "cert_file"))
        return grpc.secure_channel(self.address, grpc.ssl_channel_credentials(*files),
                                   [("grpc.enable_http_proxy", 0)])

    def post(self, path, body):
        self.connection.request("POST", f"/v3/{path}", body)
        response = self.connection.getresponse()
        answer = response.read()
        assert response.status == 200, answer
        return answer

    def ask(self, path, **request):
        return json.loads(self.post(path, json.dumps(request).encode()))

    def file_mib(self):
        return int(self.ask("maintenance/status")["dbSize"]) / (1 << 20)

    def pairs(self, prefix, **options):
        start, end = encode(prefix.encode()), encode(prefix.encode() + b"\xff")
        return self.ask("kv/range", key=start, range_end=end, **options).get("kvs", [])

    def read(self, prefix):
        return {base64.b64decode(pair["key"]).decode(): base64.b64decode(pair["value"])
                for pair in self.pairs(prefix)}

    def lives(self, prefix):
        """The seconds that each key's lease was granted for."""
        return [int(self.ask("lease/timetolive", ID=pair["lease"])["grantedTTL"])
                for pair in self.pairs(prefix)]

    def put(self, key, value):
        self.post("kv/put", json.dumps({"key": encode(key.encode()), "value": encode(value)}).encode())
