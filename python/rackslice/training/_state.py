"""A replica's state: keeping it at a step's boundary, and copying it to a peer or a file."""

import errno
import io
from collections.abc import Mapping
from typing import Any, BinaryIO, Protocol

import torch

from rackslice import InvalidTypeError


class Stateful(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...
    def load_state_dict(self, state: Any, /) -> object: ...


class State:
    def __init__(self, parts: Mapping[str, Stateful]) -> None:
        for name, part in parts.items():
            if not (hasattr(part, "state_dict") and hasattr(part, "load_state_dict")):
                raise InvalidTypeError(f"{name!r} needs state_dict and load_state_dict")
        self.step = 0
        self._parts = dict(parts)
        self._modules: list[Any] = [p for p in parts.values() if isinstance(p, torch.nn.Module)]
        self.optimizers: list[Any] = [
            part for part in parts.values() if isinstance(part, torch.optim.Optimizer)
        ]
        self._kept: list[dict[str, Any]] = []
        self.keep()

    def keep(self) -> None:
        """Copy the buffers, such as batch statistics, which change before a step is sure to end."""
        self._kept = [
            {name: buffer.detach().clone() for name, buffer in module.named_buffers()}
            for module in self._modules
        ]

    def roll_back(self) -> None:
        """Undo a step that did not reach its update."""
        for module, kept in zip(self._modules, self._kept, strict=True):
            for name, buffer in module.named_buffers():
                if name in kept:
                    buffer.data = kept[name].clone()
        for part in (*self._modules, *self.optimizers):
            part.zero_grad()

    def dump(self) -> bytes:
        parts = {name: part.state_dict() for name, part in self._parts.items()}
        file = io.BytesIO()
        torch.save({"version": 1, "step": self.step, "state": parts}, file)
        return file.getvalue()

    def load(self, data: bytes) -> None:
        saved = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        for name, part in self._parts.items():
            part.load_state_dict(saved["state"][name])
        self.step = saved["step"]
        self.keep()


def read_step(file: BinaryIO) -> int:
    """The step of a state that was dumped to this file, whose tensors are not read."""
    try:
        return int(torch.load(file, map_location="meta", weights_only=True)["step"])
    except Exception as error:
        # A file that is cut short makes torch seek to before its start.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise
        raise ValueError(repr(error)) from error
