"""Runs a function of tensors once, and from then on repeats only the kernels that it called.

Small networks spend half their time in modules, autograd and checks. A recording has none of those, and gives
the same numbers. On a GPU it becomes a CUDA graph.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._python_dispatch import TorchDispatchMode

from rl_service.networks.inputs import Tensors

type Replay = Callable[..., Sequence[Tensor]]
_NAMES = """add addcmul addmm amax argmax chunk clamp clamp_min div dot exp expand flatten gather le lt gt ge log
    log_softmax masked_fill mean minimum mm mul mv neg permute relu reshape select sigmoid sqrt square sub sum t
    tanh transpose unsqueeze view"""
# These tensor methods take their operator's arguments, and are a few times quicker to call.
_METHODS = {name + suffix for name in _NAMES.split() for suffix in ("", "_")}


class Recorded:
    """Wraps a function from nested dicts of tensors to a flat one. Each layout of inputs is recorded once.

    The function may read and write other tensors, such as weights, which must then only ever change in place.
    All else that it reads is fixed at the first call. So it cannot branch on a tensor's values, and is refused if
    it tries.
    """

    def __init__(self, function: Callable[[dict[str, Any]], Tensors]) -> None:
        self.function = function
        self._replays: dict[tuple[Any, ...], tuple[Replay, list[str]]] = {}

    def __call__(self, batch: dict[str, Any]) -> Tensors:
        inputs: list[Tensor] = []
        layout = _gather(batch, inputs)
        if layout not in self._replays:
            return self._record(layout, batch)
        replay, names = self._replays[layout]
        if torch.is_inference_mode_enabled():
            return dict(zip(names, replay(*inputs), strict=True))
        with torch.inference_mode():
            return dict(zip(names, replay(*inputs), strict=True))

    def _record(self, layout: tuple[Any, ...], batch: dict[str, Any]) -> Tensors:
        inputs: list[Tensor] = []
        _gather(batch := _aliases(batch), inputs)
        with _Recorder(inputs) as recorder:
            outputs = self.function(batch)
        replay = recorder.finish(list(outputs.values()))
        self._replays[layout] = _as_cuda_graph(replay, inputs) if inputs[0].is_cuda else replay, list(outputs)
        return outputs


def _gather(batch: dict[str, Any], tensors: list[Tensor]) -> tuple[Any, ...]:
    """Appends the batch's tensors, and returns its layout."""
    layout: list[Any] = []
    for name, x in batch.items():
        if type(x) is dict:
            layout += name, _gather(x, tensors)
        else:
            layout += name, x.shape, x.stride(), x.dtype
            tensors.append(x)
    return tuple(layout)


def _aliases(batch: dict[str, Any]) -> dict[str, Any]:
    """The recorder knows a tensor by its identity, and a batch may hold one twice."""
    return {name: _aliases(x) if type(x) is dict else x.view_as(x) for name, x in batch.items()}


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self.graph = fx.Graph()
        # By identity. Holding on to a tensor keeps its identity from being used again.
        self.nodes = {id(x): (self.graph.placeholder(f"input_{i}"), x) for i, x in enumerate(inputs)}
        self.constants: dict[fx.Node, Tensor] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """The default imports torch's compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.aten.lift_fresh.default:
            op = torch.ops.aten.lift_fresh_copy.default
        result = op(*args, **(kwargs := kwargs or {}))
        if isinstance(result, bool | int | float):
            raise TypeError(f"{op} gives a tensor's value to Python, which a recording cannot repeat")
        name = op.overloadpacket.__name__
        is_view = op.is_view and isinstance(result, Tensor) and _share_memory(result, args[0])
        if is_view and self._node(args[0]) in self.constants:
            # Such as a weight's transpose. It will be taken for a constant too, and stays up to date.
            return result
        if is_view and result.shape == args[0].shape and result.stride() == args[0].stride():
            self.nodes[id(result)] = self._node(args[0]), result
            return result
        arguments = fx.node.map_aggregate((args, kwargs), lambda x: self._node(x) if isinstance(x, Tensor) else x)
        is_method = name in _METHODS and isinstance(args[0], Tensor) and "out" not in kwargs
        node = self.graph.call_method(name, *arguments) if is_method else self.graph.call_function(op, *arguments)
        if isinstance(result, Tensor):
            self.nodes[id(result)] = node, result
        else:
            for index, x in enumerate(result or ()):
                if x is not None:
                    self.nodes[id(x)] = self.graph.call_function(operator.getitem, (node, index)), x
        return result

    def finish(self, outputs: list[Tensor]) -> Replay:
        self.graph.output([self._node(x) for x in outputs])
        for node in [node for node in self.constants if not node.users]:
            self.graph.erase_node(node)
            del self.constants[node]
        forward = fx.GraphModule({}, self.graph).forward
        constants = [x.detach() for x in reversed(self.constants.values())]
        return lambda *inputs: forward(*constants, *inputs)

    def _node(self, x: Tensor) -> fx.Node:
        """A tensor that the function did not make is a constant, passed ahead of the inputs."""
        if id(x) not in self.nodes:
            with self.graph.inserting_before():
                node = self.graph.placeholder(f"constant_{len(self.constants)}")
            self.nodes[id(x)], self.constants[node] = (node, x), x
        return self.nodes[id(x)][0]


def _share_memory(a: Tensor, b: Tensor) -> bool:
    return a.dtype == b.dtype and a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def _as_cuda_graph(replay: Replay, examples: list[Tensor]) -> Replay:
    """Capturing runs nothing, so the call that was recorded stays the only one."""
    graph, slots = torch.cuda.CUDAGraph(), [x.clone() for x in examples]
    with torch.inference_mode(), torch.cuda.graph(graph):
        results = replay(*slots)

    def launch(*inputs: Tensor) -> list[Tensor]:
        torch._foreach_copy_(slots, list(inputs))
        graph.replay()
        return [x.clone() for x in results]

    return launch
