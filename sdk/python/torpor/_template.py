"""Checks of a template's fields that the scheduler cannot make: on the wire, zero and empty are not set."""
from collections.abc import Mapping
from typing import Any

from torpor._errors import InvalidArgument

# Leaving one of these out allows more than an empty value seems to.
_NEVER_EMPTY = {"methods", "paths", "scope", "image", "run_as", "runAs", "pool"}
# The keys of these are the user's own.
_MAPS = {"env", "node_labels", "nodeLabels"}


def refuse_blanks(template: str, fields: Mapping[str, Any], path: str = "") -> None:
    for key, value in fields.items():
        if key in _MAPS or value is None or isinstance(value, bool):
            continue
        if value == 0 or (key in _NEVER_EMPTY and not value):
            raise InvalidArgument(f"template {template}: {path}{key} cannot be zero or empty, which would "
                                  "mean the default or no limit: give it a value, or leave it out")
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, Mapping):
                refuse_blanks(template, item, f"{path}{key}.")
