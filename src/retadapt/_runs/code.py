"""What a function or class consists of, for a digest."""

import contextlib
import csv
import dis
import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import os
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_CLASS_HOUSEKEEPING = {"__dict__", "__weakref__", "__module__", "__doc__", "__firstlineno__"}
_CLASS_HOUSEKEEPING |= {"__slotnames__", "__annotations__", "_abc_impl", "__static_attributes__"}


def definition(thing: Any) -> list[Any]:
    """A library's function or class by name and version; a user's by its code and all it names."""
    module = getattr(thing, "__module__", None) or ""
    name = getattr(thing, "__qualname__", "")
    users = is_users(module)
    package = sys.modules.get(module.partition(".")[0])
    parts: list[Any] = [name] if users else [module, name, str(getattr(package, "__version__", ""))]
    if isinstance(thing, type):
        members = {
            k: v
            for k, v in vars(thing).items()
            if k not in _CLASS_HOUSEKEEPING and "dataclass" not in k
        }
        return [*parts, members, thing.__bases__] if users else parts
    if not isinstance(thing, types.FunctionType) or not (users or "<locals>" in name):
        return parts
    for cell in thing.__closure__ or ():
        with contextlib.suppress(ValueError):
            parts.append(cell.cell_contents)
    # A decorator's wrapper takes the user's name, but its code and globals are the library's.
    if users and is_users(thing.__globals__.get("__name__", "__main__")):
        codes = list(_nested(thing.__code__))
        names = sorted({name for code in codes for name in code.co_names})
        imported = dict(_imported(codes, thing.__globals__.get("__package__")))
        named = _named({**thing.__globals__, **imported}, [*names, *imported], set())
        parts += [thing.__code__, thing.__defaults__, thing.__kwdefaults__, named]
    return parts


def is_users(module: str) -> bool:
    """A compiled submodule has no file of its own, so its package's speaks for it."""
    names = (module, module.partition(".")[0])
    files = (getattr(sys.modules.get(name), "__file__", None) for name in names)
    return _is_own_file(module, next((f for f in files if f and os.path.isabs(f)), None))


def source(module: types.ModuleType) -> str:
    try:
        return inspect.getsource(module) if is_users(module.__name__) else ""
    except (OSError, TypeError):
        return ""


def _is_own_file(module: str, file: str | None) -> bool:
    if module.partition(".")[0] in ("", "retadapt", *sys.stdlib_module_names):
        return False
    return module == "__main__" or not (
        file and (file.startswith(_LIBRARIES) or "-packages" in file or _is_installed(file))
    )


@functools.cache
def _is_installed(file: str) -> bool:
    """Whether an installer put the file there. An editable install records no source files."""
    path = Path(file)
    return any(path.relative_to(folder).as_posix() in _recorded(folder) for folder in path.parents)


@functools.cache
def _recorded(folder: Path) -> set[str]:
    found = importlib.metadata.distributions(path=[str(folder)])
    lines = (line for each in found for line in (each.read_text("RECORD") or "").splitlines())
    return {row[0] for row in csv.reader(lines) if row}


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _named(namespace: Mapping[str, Any], names: list[str], entered: set[str]) -> dict[str, Any]:
    """What the names stand for, also as attributes of the user's modules among them."""
    found = {name: namespace[name] for name in names if name in namespace}
    for name, value in found.items():
        if (
            isinstance(value, types.ModuleType)
            and is_users(value.__name__)
            and value.__name__ not in entered
        ):
            found[name] = [value, _named(vars(value), names, entered | {value.__name__})]
    return found


def _imported(codes: list[types.CodeType], package: str | None) -> Iterator[tuple[str, Any]]:
    """The user's modules that this code imports when it runs."""
    for code in codes:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with contextlib.suppress(Exception):  # The code will say so itself, when it runs.
                    name = importlib.util.resolve_name("." * level.argval + step.argval, package)
                    spec = importlib.util.find_spec(name.partition(".")[0])
                    if spec and _is_own_file(name, spec.origin):
                        yield f"import {name}", importlib.import_module(name)
