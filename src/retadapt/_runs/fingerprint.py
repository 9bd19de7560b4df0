"""Digests by content, so that a changed file, model or method is never mistaken for the old one."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import os
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_PLAIN = (type(None), bool, str, bytes, complex, range, slice, type(...), np.dtype, os.PathLike)
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_CLASS_HOUSEKEEPING = {"__dict__", "__weakref__", "__module__", "__doc__", "__firstlineno__"}
_CLASS_HOUSEKEEPING |= {"__slotnames__", "__annotations__", "_abc_impl", "__static_attributes__"}


def fingerprint(*things: Any) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(things, ()):
        digest.update(piece.encode(errors="replace") if isinstance(piece, str) else piece)
        digest.update(b"\x00")
    return digest.hexdigest()[:20]


def _pieces(thing: Any, parents: tuple[int, ...]) -> Iterator[Any]:
    if isinstance(thing, _PLAIN):
        yield repr(thing)
    elif isinstance(thing, (int, float, np.number, np.bool_)):
        yield repr(np.asarray(thing).tolist()).removesuffix(".0")
    elif id(thing) in parents or len(parents) > 60:
        yield "again"
    elif isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
        yield f"{thing.dtype}{thing.shape}"
        yield np.ascontiguousarray(thing).reshape(-1).view(np.uint8)
    else:
        yield "("
        for part in _parts(thing):
            yield from _pieces(part, (*parents, id(thing)))
        yield ")"


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, (list, tuple)):
        return list(thing)
    if isinstance(thing, np.ndarray):
        return [thing.tolist()]
    if isinstance(thing, (set, frozenset)):
        return sorted(map(fingerprint, thing))
    if isinstance(thing, Mapping):
        return sorted(thing.items(), key=lambda item: str(item[0]))
    if isinstance(thing, types.CodeType):
        return [thing.co_code, thing.co_consts, thing.co_names]
    if isinstance(thing, types.ModuleType):
        return [thing.__name__, _is_users(thing.__name__) and _source(thing)]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, (types.MethodType, staticmethod, classmethod)):
        return [thing.__func__, getattr(thing, "__self__", None)]
    if isinstance(thing, property):
        return [thing.fget]
    if inspect.isroutine(thing) or isinstance(thing, type):
        return _definition(thing)
    if hasattr(thing, "_content"):
        return [type(thing), thing._content()]
    if hasattr(thing, "get_params"):
        return [type(thing), thing.get_params(deep=False)]
    if dataclasses.is_dataclass(thing):
        return [type(thing), {f.name: getattr(thing, f.name) for f in dataclasses.fields(thing)}]
    if hasattr(thing, "is_floating_point"):  # A tensor's pickle holds its address in memory.
        return [
            thing.detach().cpu().double().numpy()
            if thing.is_floating_point()
            else thing.cpu().numpy()
        ]
    with contextlib.suppress(Exception):  # Handles and locks have no state to speak of.
        reduced = thing.__reduce_ex__(4)
        return [type(thing), *(list(p) if isinstance(p, Iterator) else p for p in reduced[1:])]
    return [type(thing)]


def _definition(thing: Any) -> list[Any]:
    """A library's function or class by name and version; a user's by its code and all it names."""
    module = getattr(thing, "__module__", None) or ""
    name = getattr(thing, "__qualname__", "")
    users = _is_users(module)
    package = sys.modules.get(module.partition(".")[0])
    parts: list[Any] = [name] if users else [module, name, str(getattr(package, "__version__", ""))]
    if isinstance(thing, type):
        members = {
            k: v
            for k, v in vars(thing).items()
            if k not in _CLASS_HOUSEKEEPING and "dataclass" not in k
        }
        return [*parts, members, thing.__bases__] if users else parts
    if not hasattr(thing, "__code__") or not (users or "<locals>" in name):
        return parts
    for cell in thing.__closure__ or ():
        with contextlib.suppress(ValueError):
            parts.append(cell.cell_contents)
    if users:
        used = {n: thing.__globals__[n] for n in _names(thing.__code__) if n in thing.__globals__}
        parts += [thing.__code__, thing.__defaults__, thing.__kwdefaults__, used]
    return parts


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _is_users(module: str) -> bool:
    if module.partition(".")[0] in ("", "retadapt", *sys.stdlib_module_names):
        return False
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module == "__main__" or not (file.startswith(_LIBRARIES) or "-packages" in file)


def _source(module: types.ModuleType) -> str:
    try:
        return inspect.getsource(module)
    except (OSError, TypeError):
        return ""
