"""Finds a user's own object from `module:name`, and describes objects for the record."""

import dataclasses
import importlib
import importlib.util
import re
import sys
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from retadapt._errors import InputError


def import_object(reference: str) -> Any:
    """`package.module:name` or `file.py:name`, looked for in the working folder too."""
    module_name, _, attribute = reference.rpartition(":")
    try:
        return reduce(getattr, attribute.split("."), _module(module_name))
    except Exception as error:
        raise InputError(
            f"Cannot load {reference!r}: {type(error).__name__}: {error}. Write module:factory, "
            "where the module is installed or in the working folder."
        ) from error


def _module(name: str) -> ModuleType:
    file = Path(name if name.endswith(".py") else f"{name}.py").resolve()
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    if not file.is_file():
        if name.endswith(".py"):
            raise FileNotFoundError(f"there is no file {name}")
        return importlib.import_module(name)
    found = importlib.util.find_spec(file.stem) if file.stem.isidentifier() else None
    if found and found.origin and Path(found.origin).resolve() == file:
        return importlib.import_module(file.stem)
    # Another module has this name, as with test.py, so other processes get this one by value.
    spec = importlib.util.spec_from_file_location(f"_own_{file.stem.replace('.', '_')}", file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    cloudpickle.register_pickle_by_value(module)
    return module


def call_factory(reference: str, **arguments: object) -> Any:
    factory = import_object(reference)
    try:
        return factory(**arguments) if callable(factory) else factory
    except Exception as error:
        raise InputError(f"Calling {reference} raised {type(error).__name__}: {error}") from error


def describe(thing: object) -> Any:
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
