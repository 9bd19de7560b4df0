"""Digests by content, so that a changed file, model or method is never mistaken for the old one."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import os
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from retadapt._runs import code

_PLAIN = (type(None), bool, str, bytes, complex, range, slice, type(...), np.dtype, os.PathLike)
_DEEPEST = 100


def fingerprint(*things: object) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(things, (), {}):
        digest.update(piece.encode(errors="replace") if isinstance(piece, str) else piece)
        digest.update(b"\x00")
    return digest.hexdigest()[:20]


def _pieces(thing: Any, parents: tuple[int, ...], defined: dict[Any, int]) -> Iterator[Any]:
    """`defined` numbers the functions and classes met so far, so that each is walked once."""
    if isinstance(thing, _PLAIN):
        yield repr(thing)
    elif isinstance(thing, (int, float, np.number, np.bool_)):
        yield repr(np.asarray(thing).tolist()).removesuffix(".0")
    elif id(thing) in parents or len(parents) > _DEEPEST:
        yield "again"
    elif isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
        yield f"{thing.dtype}{thing.shape}"
        yield np.ascontiguousarray(thing).reshape(-1).view(np.uint8)
    elif (definition := isinstance(thing, (type, types.FunctionType))) and thing in defined:
        yield f"definition {defined[thing]}"
    else:
        if definition:
            defined[thing] = len(defined)
        yield "("
        for part in _parts(thing):
            yield from _pieces(part, (*parents, id(thing)), defined)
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
        return [thing.__name__, code.source(thing)]
    if isinstance(thing, (functools.partial, functools.partialmethod)):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, (types.MethodType, staticmethod, classmethod)):
        return [thing.__func__, getattr(thing, "__self__", None)]
    if isinstance(thing, (property, functools.cached_property)):
        return [thing.fget if isinstance(thing, property) else thing.func]
    if isinstance(thing, (type, types.FunctionType)):
        return code.definition(thing)
    # What a cache or a compiler has wrapped.
    if callable(thing) and (inner := inspect.getattr_static(thing, "__wrapped__", None)):
        return [type(thing), thing.__wrapped__ if inspect.isdatadescriptor(inner) else inner]
    return code.definition(thing) if inspect.isroutine(thing) else [type(thing), *_state(thing)]


def _state(thing: Any) -> list[Any]:
    if hasattr(thing, "__retadapt_content__"):
        return [thing.__retadapt_content__()]
    if (frozen := sys.modules.get("sklearn.frozen")) and isinstance(thing, frozen.FrozenEstimator):
        import joblib

        return [thing.estimator, joblib.hash(thing)]  # Cloning keeps its fit, so that counts.
    with contextlib.suppress(AttributeError, TypeError):
        return [thing.get_params(deep=False)]
    if dataclasses.is_dataclass(thing) and not code.is_users(type(thing).__module__):
        return [{field.name: getattr(thing, field.name) for field in dataclasses.fields(thing)}]
    if (torch := sys.modules.get("torch")) and isinstance(thing, torch.Tensor):
        # A tensor's pickle holds its address in memory, and NumPy lacks some of its types.
        if torch.nn.parameter.is_lazy(thing) or thing.is_meta:
            return [str(thing.dtype)]
        values = thing.detach().cpu()
        values = (values.dequantize() if values.is_quantized else values.to_dense()).flatten()
        raw = values.contiguous().view(torch.uint8).numpy()
        return [str(thing.dtype), tuple(thing.shape), raw, thing.requires_grad]
    with contextlib.suppress(Exception):  # Handles and locks have no state to speak of.
        reduced = thing.__reduce_ex__(4)
        parts = [reduced] if isinstance(reduced, str) else reduced[1:]
        return [list(part) if isinstance(part, Iterator) else part for part in parts]
    return []
