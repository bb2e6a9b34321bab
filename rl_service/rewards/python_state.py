"""What a user's reward keeps in plain attributes, such as a dict of counts, rather than in buffers.

Whatever has changed since `setup` joins the reward's weights as one tensor of bytes, and so reaches the runners,
the snapshots and the checkpoints as they do.
"""

import io
import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor, nn

_KEY = "python_state"
_NOT_STATE = {*vars(nn.Module()), "settings", "view", "spaces", "flatten"}
_CONTAINERS = (dict, list, set, np.ndarray, Tensor)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)

type Pickles = dict[str, bytes]


class _DataPickler(cloudpickle.Pickler):
    def persistent_id(self, value: Any) -> None:
        if isinstance(value, nn.Module | nn.Parameter):
            raise pickle.PicklingError("a copy would be cut off from the network")


def _pickles(values: dict[str, Any]) -> Pickles:
    """What cannot be pickled, such as an open file, is taken to hold no state."""
    pickles = {}
    for name, value in values.items():
        with suppress(pickle.PicklingError, TypeError), io.BytesIO() as stream:
            _DataPickler(stream).dump(value)
            pickles[name] = stream.getvalue()
    return pickles


def _changed(before: Pickles, after: Pickles) -> Pickles:
    return {name: data for name, data in after.items() if data != before.get(name)}


def _is_users(cls: type) -> bool:
    return cls.__module__.partition(".")[0] not in ("torch", "rl_service", "builtins")


def _attributes(reward: nn.Module) -> Iterator[tuple[str, Any]]:
    for path, module in reward.named_modules():
        if _is_users(type(module)):
            owners = filter(_is_users, reversed(type(module).__mro__))
            shared = {name: x for cls in owners for name, x in vars(cls).items() if isinstance(x, _CONTAINERS)}
            for name, value in (shared | vars(module)).items():
                if name not in _NOT_STATE and not name.startswith("__"):
                    yield f"{path}.{name}".lstrip("."), value


class PythonState:
    def __init__(self, reward: nn.Module) -> None:
        self.reward = reward
        if home := sys.modules.get(type(reward).__module__):
            # A class from the user's file may go by another name in the process that reads the state.
            cloudpickle.register_pickle_by_value(home)
        self.globals = vars(home) if home else {}
        self.initial = _pickles(dict(_attributes(reward)))
        self._sent: set[str] = set()
        reward.register_state_dict_post_hook(lambda _, state, prefix, metadata: self._save(state, prefix))
        reward.register_load_state_dict_pre_hook(lambda _, state, prefix, *rest: self._load(state, prefix))

    def changed(self) -> Pickles:
        return _changed(self.initial, _pickles(dict(_attributes(self.reward))))

    def of_instance(self) -> Pickles:
        """Attributes and buffers, but neither random generators nor the statistics of torch's own layers."""
        ours = [(path, m) for path, m in self.reward.named_modules() if not type(m).__module__.startswith("torch.")]
        buffers = {name: x.numpy().tobytes() for path, m in ours for name, x in m.named_buffers(path, recurse=False)}
        return buffers | _pickles({n: x for n, x in _attributes(self.reward) if not isinstance(x, _GENERATORS)})

    def of_file(self) -> Pickles:
        """The variables at the top of the user's file."""
        kinds = (*_CONTAINERS, int, float)
        return _pickles({n: x for n, x in self.globals.items() if isinstance(x, kinds) and not n.startswith("__")})

    def _save(self, state: dict[str, Tensor], prefix: str) -> None:
        now = _pickles(dict(_attributes(self.reward)))
        # One that has gone back to its first value must be sent too, or a runner would keep the one between.
        self._sent |= _changed(self.initial, now).keys()
        if sent := {name: data for name, data in now.items() if name in self._sent}:
            state[prefix + _KEY] = torch.frombuffer(bytearray(pickle.dumps(sent)), dtype=torch.uint8)

    def _load(self, state: dict[str, Tensor], prefix: str) -> None:
        stored = pickle.loads(state.pop(prefix + _KEY).numpy().tobytes()) if prefix + _KEY in state else {}
        self._sent |= stored.keys()
        for name, data in stored.items():
            path, _, attribute = name.rpartition(".")
            setattr(self.reward.get_submodule(path), attribute, pickle.loads(data))


def first_change(before: Pickles, after: Pickles) -> str | None:
    return next(iter(_changed(before, after)), None)
