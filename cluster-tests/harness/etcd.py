"""A cluster's etcd, as its scheduler reaches it."""
import base64
import http.client
import json
import ssl

import yaml


def encode(data):
    return base64.b64encode(data).decode()


class Etcd:
    def __init__(self, cluster, member=0):
        config = yaml.safe_load((cluster.folder / "scheduler-1/config.yaml").read_text())["etcd"]
        context = ssl.create_default_context(cafile=config["tls"]["ca_file"])
        context.load_cert_chain(config["tls"]["cert_file"], config["tls"]["key_file"])
        self.connection = http.client.HTTPSConnection(config["endpoints"][member].removeprefix("https://"),
                                                      context=context)

    def post(self, path, body):
        self.connection.request("POST", f"/v3/{path}", body)
        response = self.connection.getresponse()
        answer = response.read()
        assert response.status == 200, answer
        return answer

    def read(self, prefix):
        request = {"key": encode(prefix.encode()), "range_end": encode(prefix.encode() + b"\xff")}
        pairs = json.loads(self.post("kv/range", json.dumps(request).encode())).get("kvs", [])
        return {base64.b64decode(pair["key"]).decode(): base64.b64decode(pair["value"]) for pair in pairs}

    def put(self, key, value):
        self.post("kv/put", json.dumps({"key": encode(key.encode()), "value": encode(value)}).encode())
