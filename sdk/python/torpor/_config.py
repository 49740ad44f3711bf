"""Where the schedulers are, and how to prove who calls."""
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from torpor._errors import ConfigError

LocalPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Config:
    endpoints: Sequence[str]
    ca: bytes | None
    token: str = field(repr=False)


def _find() -> Path:
    if named := os.environ.get("TORPOR_CONFIG"):
        return Path(named)
    own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "torpor/client.yaml")
    for path in own, Path("/var/lib/torpor/local/client.yaml"), Path("/etc/torpor/client.yaml"):
        if os.path.exists(path):
            return path
    raise ConfigError(f"there is no config: pass endpoints and a token, set TORPOR_CONFIG, write {own}, or "
                      "start a cluster with `sudo torpor local up`")


def _read(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.load(path.read_bytes(), yaml.BaseLoader) or {}
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:  # Its own text would quote the line, which may hold the token.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{path}:{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{path}: it is not text") from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{path}: it must be a mapping of endpoints, ca_file and token")
    for key, value in settings.items():
        if key not in ("endpoints", "ca_file", "token"):
            raise ConfigError(f'{path}: unknown key "{key}"; there are endpoints, ca_file and token')
        if key != "endpoints" and not isinstance(value, str):
            raise ConfigError(f"{path}: {key} must be a single value")
    if settings.get("ca_file"):
        settings["ca_file"] = path.parent / settings["ca_file"]
    return settings


def _check(source: str, endpoints: Any, ca_file: LocalPath | None, token: str | None) -> Config:
    if not endpoints or not token:
        raise ConfigError(f"{source}{'token' if endpoints else 'endpoints'} is missing")
    if not isinstance(endpoints, (list, tuple)):
        raise ConfigError(f"{source}endpoints must be a list")
    for endpoint in endpoints:
        match = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})", str(endpoint))
        if not match or not 0 < int(match[1]) < 65536:
            raise ConfigError(f'{source}endpoints: "{endpoint}" is not HOST:PORT')
    if not re.fullmatch("[!-~]+", token):
        raise ConfigError(f"{source}token has a space, or a character that is not ASCII")
    try:
        ca = Path(ca_file).read_bytes().removeprefix(b"\xef\xbb\xbf") if ca_file else None
    except OSError as error:
        raise ConfigError(f"{source}ca_file: {ca_file}: {error.strerror}") from None
    if ca is not None and b"-----BEGIN CERTIFICATE-----" not in ca:
        raise ConfigError(f"{source}ca_file: {ca_file} has no PEM certificate")
    return Config(tuple(endpoints), ca, token)


def load(config: LocalPath | None, endpoints: Sequence[str] | None, ca_file: LocalPath | None,
         token: str | None) -> Config:
    """Arguments take the place of the file's keys. With endpoints, no file is looked for."""
    path = Path(config) if config else _find() if endpoints is None else None
    given = {"endpoints": endpoints, "ca_file": ca_file, "token": token}
    settings = _read(path) if path else {}
    settings.update({key: value for key, value in given.items() if value is not None})
    return _check(f"{path}: " if path else "", settings.get("endpoints"), settings.get("ca_file"),
                  settings.get("token"))
