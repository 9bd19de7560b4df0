"""Nested tensors and plain values as one safetensors file, so that reading it runs no code."""

import json
from collections import OrderedDict, deque
from collections.abc import Iterable
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

# Whatever a module, an optimiser or a user's method calls its state.
State = dict[str, Any]
_LAYOUT = "layout"
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set)}


class UnwritableError(Exception):
    """A state holds something that would not come back as it was."""


def packed(state: State) -> bytes:
    tensors: dict[str, Tensor] = {}
    layout = json.dumps(_encoded(state, tensors)).encode()
    tensors[_LAYOUT] = torch.frombuffer(bytearray(layout), dtype=torch.uint8)
    return bytes(safetensors.torch.save(tensors))


def unpacked(content: bytes) -> State:
    tensors = safetensors.torch.load(content)
    state: State = _decoded(json.loads(tensors[_LAYOUT].numpy().tobytes()), tensors)
    return state


def weights_file(module: nn.Module) -> bytes:
    """Tied weights are written under each of their names, so `load_state_dict` takes the file."""
    tensors = {k: _own(v) for k, v in module.state_dict().items() if isinstance(v, Tensor)}
    return bytes(safetensors.torch.save(tensors, {"format": "pt"}))


def check_apart(state: object, in_use: Iterable[Tensor]) -> None:
    """A copy would no longer follow a tensor of the model, nor a part that is held twice."""
    taken = {tensor.untyped_storage().data_ptr() for tensor in in_use}
    waiting, met = [state], set()
    while waiting:
        part = waiting.pop()
        if isinstance(part, (Tensor, np.ndarray, list, dict, set, deque)):
            if id(part) in met:
                raise UnwritableError
            met.add(id(part))
        if isinstance(part, Tensor):
            if part.requires_grad or part.is_sparse or part.untyped_storage().data_ptr() in taken:
                raise UnwritableError
        elif isinstance(part, (list, tuple, deque, dict)):
            waiting += part.values() if isinstance(part, dict) else part


def _own(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def _encoded(value: Any, tensors: dict[str, Tensor]) -> object:
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, Tensor) and value.layout == torch.strided:
        tensors[name := str(len(tensors))] = _own(value)
        return ["tensor", name, str(value.device)]
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biuf":
        tensors[name := str(len(tensors))] = _own(torch.from_numpy(np.array(value)))
        return ["array", name, kind is np.ndarray]
    if kind in (dict, OrderedDict):
        return ["dict", [_encoded(item, tensors) for item in value.items()], kind is dict]
    if kind is deque or kind in _SEQUENCES.values():
        items = [_encoded(item, tensors) for item in value]
        return [kind.__name__, items, value.maxlen if kind is deque else None]
    raise UnwritableError


def _decoded(layout: Any, tensors: dict[str, Tensor]) -> Any:
    if not isinstance(layout, list):
        return layout
    kind, content, detail = layout
    if kind == "tensor":
        return tensors[content].to(detail, copy=True)
    if kind == "array":
        return tensors[content].numpy().copy() if detail else tensors[content].numpy()[()]
    items = [_decoded(item, tensors) for item in content]
    if kind == "dict":
        return dict(items) if detail else OrderedDict(items)
    return deque(items, detail) if kind == "deque" else _SEQUENCES[kind](items)
