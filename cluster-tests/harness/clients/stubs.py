"""The API as stock grpcio sees it: stubs that protoc generates from the .proto files."""
import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import grpc
import yaml

from harness import ROOT


def generate(folder):
    """Returns the messages and the service of torpor.v1."""
    protos = [*(ROOT / "proto/torpor/v1").iterdir(), *(ROOT / "proto/torpor/stored/v1").iterdir(),
              *(ROOT / "proto/torpor/cluster/v1").iterdir()]
    subprocess.run(["protoc", "-I", ROOT / "proto", f"--python_out={folder}", f"--grpc_out={folder}",
                    f"--plugin=protoc-gen-grpc={shutil.which('grpc_python_plugin')}", *protos], check=True)
    sys.path.insert(0, str(folder))
    return importlib.import_module("torpor.v1.api_pb2"), importlib.import_module("torpor.v1.api_pb2_grpc")


def open_channel(cluster, scheduler=0, token=None, options=()):
    config = yaml.safe_load(cluster.config.read_text())
    credentials = grpc.ssl_channel_credentials((cluster.folder / "ca.crt").read_bytes())
    if token != "":
        bearer = grpc.access_token_call_credentials(token or config["token"])
        credentials = grpc.composite_channel_credentials(credentials, bearer)
    return grpc.secure_channel(config["endpoints"][scheduler], credentials,
                               [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 100),
                                ("grpc.initial_reconnect_backoff_ms", 100), *options])


def open_uplink(cluster, node="node-1"):
    """The channel that a node has to its scheduler."""
    config = yaml.safe_load((cluster.folder / node / "config.yaml").read_text())
    files = (Path(config["tls"][key]).read_bytes() for key in ("ca_file", "key_file", "cert_file"))
    return grpc.secure_channel(config["schedulers"][0], grpc.ssl_channel_credentials(*files),
                               [("grpc.enable_http_proxy", 0),
                                ("grpc.ssl_target_name_override", "scheduler.torpor")])
