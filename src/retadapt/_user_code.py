"""Finds a user's own object from `module:name`, and describes objects for the record."""

import dataclasses
import importlib
import importlib.util
import os
import re
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from retadapt._errors import InputError


def import_object(reference: str) -> Any:
    """`package.module:name` or `file.py:name`, looked for in the working folder too."""
    module_name, _, attribute = reference.rpartition(":")
    folder = os.getcwd()
    if module_name.endswith(".py"):
        folder, module_name = str(Path(module_name).resolve().parent), Path(module_name).stem
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return reduce(getattr, attribute.split("."), importlib.import_module(module_name))
    except Exception as error:
        raise InputError(
            f"Cannot load {reference!r}: {type(error).__name__}: {error}. Write module:factory, "
            "where the module is installed or in the working folder."
        ) from error


def call_factory(reference: str, **arguments: Any) -> Any:
    factory = import_object(reference)
    try:
        return factory(**arguments) if callable(factory) else factory
    except Exception as error:
        raise InputError(f"Calling {reference} raised {type(error).__name__}: {error}") from error


def describe(thing: Any) -> Any:
    """Settings fit for JSON, the same from one process to the next."""
    if thing is None or isinstance(thing, (bool, int, float, str)):
        return thing
    if hasattr(thing, "tolist"):
        return thing.tolist()
    if isinstance(thing, (list, tuple)):
        return [describe(item) for item in thing]
    if isinstance(thing, dict):
        return {str(key): describe(value) for key, value in thing.items()}
    if hasattr(thing, "get_params") and not isinstance(thing, type):
        return " ".join(re.sub(r" at 0x\w+", "", repr(thing)).split())
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        fields = {
            f.name: describe(getattr(thing, f.name))
            for f in dataclasses.fields(thing)
            if f.name[0] != "_"
        }
        return {**fields, "kind": type(thing).__name__.lower()}
    return getattr(thing, "__name__", type(thing).__name__)
