"""Runs a function of tensors once, and from then on repeats only the kernels that it called.

Small networks spend half their time in modules, autograd and checks. A recording has none of those, and gives
the same numbers. On a GPU it can become a CUDA graph.
"""

import operator
import os
from collections.abc import Callable
from typing import Any, NoReturn, cast

import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode

from rl_service.core.columns import Columns, map_columns
from rl_service.torch_internals import KernelWatcher, copy_each

type Replay = Callable[..., Any]

# These read a tensor's memory without calling a kernel.
_READERS = {"tolist", "numpy", "__array__", "__dlpack__", "__repr__", "__format__"}
_NAMES = """add addcmul addmm amax argmax chunk clamp clamp_min div dot exp expand flatten gather le lt gt ge log
    log_softmax masked_fill mean minimum mm mul mv neg permute relu reshape select sigmoid sqrt square sub sum t
    tanh transpose unsqueeze view"""
# These tensor methods take their operator's arguments, and are a few times quicker to call.
_METHODS = {name + suffix for name in _NAMES.split() for suffix in ("", "_")}
_FUNCTIONS = {"lerp", "mm", "mul", "tanh"}


def may_record(cls: type) -> bool:
    """A class opts in with `recordable = True`. Its subclasses do not inherit that, since their Python may differ."""
    return bool(vars(cls).get("recordable"))


class Recorded[**Batches, Result]:
    """Wraps a function from batches of tensors to a flat dict or tuple of them. Each layout is recorded once.

    The function may read and write other tensors, such as weights, which must then only ever change in place.
    All else that it reads is fixed at the first call. So it cannot look at a tensor's values, and is refused if
    it tries.
    """

    def __init__(self, function: Callable[Batches, Result]) -> None:
        self.function: Callable[..., Result] = function
        self._replays: dict[tuple[Any, ...], Callable[..., Result]] = {}

    def __call__(self, *batches: Batches.args, **_: Batches.kwargs) -> Result:
        inputs: list[Tensor] = []
        layout = _gather(enumerate(batches), inputs)
        if (replay := self._replays.get(layout)) is None:
            return self._record(layout, batches, inputs[0].is_cuda)
        if torch.is_inference_mode_enabled():
            return replay(*inputs)
        with torch.inference_mode():
            return replay(*inputs)

    def _record(self, layout: tuple[Any, ...], batches: tuple[Any, ...], on_gpu: bool) -> Result:
        if on_gpu and os.environ.get("RL_SERVICE_CUDA_GRAPHS") != "1":
            return self.function(*batches)
        # The recorder knows a tensor by its identity, and a batch may hold one twice.
        aliases = [map_columns(lambda x: x.view_as(x), batch) for batch in batches]
        inputs: list[Tensor] = []
        _gather(enumerate(aliases), inputs)
        with _WithoutReading(), _Recorder(inputs) as recorder:
            outputs = self.function(*aliases)
        replay = recorder.finish(outputs)
        # A graph would leave out whatever is done on the CPU.
        is_all_on_gpu = on_gpu and all(x.is_cuda for _, x in recorder.nodes.values())
        self._replays[layout] = _CudaGraph(replay, inputs) if is_all_on_gpu else replay
        return cast(Result, _copied(outputs))


def _copied(results: Any) -> Any:
    return fx.node.map_aggregate(results, lambda x: x.clone() if isinstance(x, Tensor) else x)


def _gather(entries: Any, tensors: list[Tensor]) -> tuple[Any, ...]:
    """Appends the tensors of some named batches, and returns their layout."""
    layout: list[Any] = []
    for name, x in entries:
        if type(x) is dict:
            layout += name, _gather(x.items(), tensors)
        elif isinstance(x, Columns):
            layout += name, _gather(vars(x).items(), tensors)
        elif x is not None:
            layout += name, x.shape, x.stride(), x.dtype
            tensors.append(x)
    return tuple(layout)


def _refuse(operation: object) -> NoReturn:
    raise TypeError(f"{operation} gives a tensor's value to Python, which a recording cannot repeat")


class _WithoutReading(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ in _READERS:
            _refuse(func.__name__)
        return func(*args, **(kwargs or {}))


def _shape_depends_on_values(op: Any, args: tuple[Any, ...]) -> bool:
    if op is torch.ops.aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return torch.Tag.dynamic_output_shape in op.tags


class _Recorder(KernelWatcher):
    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self.graph = fx.Graph()
        # By identity. Holding on to a tensor keeps its identity from being used again.
        self.nodes = {id(x): (self.graph.placeholder(f"input_{i}"), x) for i, x in enumerate(inputs)}
        self.constants: dict[fx.Node, Tensor] = {}
        self.scratch: list[Tensor] = []

    def run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op is torch.ops.aten.lift_fresh.default:
            op = torch.ops.aten.lift_fresh_copy.default
        result = op(*args, **kwargs)
        if isinstance(result, bool | int | float) or _shape_depends_on_values(op, args):
            _refuse(op)
        name = op.overloadpacket.__name__
        if name in ("empty_like", "new_empty"):
            # Scratch space is kept from call to call, so it is a constant, and its views cost nothing.
            self.scratch.append(result)
            return result
        is_view = op.is_view and isinstance(result, Tensor) and _share_memory(result, args[0])
        if (is_view or name in ("unbind", "split")) and self._node(args[0]) in self.constants:
            # Such as a weight's transpose. It will be taken for a constant too, and stays up to date.
            return result
        if is_view and result.shape == args[0].shape and result.stride() == args[0].stride():
            self.nodes[id(result)] = self._node(args[0]), result
            return result
        if name == "t" and (transposed := self._node(args[0])).target == "t":
            self.nodes[id(result)] = transposed.all_input_nodes[0], result
            return result
        arguments = fx.node.map_aggregate((args, kwargs), self._node_if_tensor)
        is_method = name in _METHODS and isinstance(args[0], Tensor) and "out" not in kwargs
        function = getattr(torch, name) if name in _FUNCTIONS and "out" in kwargs else op
        node = self.graph.call_method(name, *arguments) if is_method else self.graph.call_function(function, *arguments)
        if isinstance(result, Tensor):
            # What was changed in place keeps its node.
            self.nodes.setdefault(id(result), (node, result))
        else:
            for index, x in enumerate(result or ()):
                if x is not None:
                    self.nodes[id(x)] = self.graph.call_function(operator.getitem, (node, index)), x
        return result

    def finish(self, outputs: Any) -> Replay:
        self.graph.output(fx.node.map_aggregate(outputs, self._output_node))
        for node in self.graph.find_nodes(op="call_method", target="t"):
            if not node.users:
                self.graph.erase_node(node)
        for node in [node for node in self.constants if not node.users]:
            self.graph.erase_node(node)
            del self.constants[node]
        forward = fx.GraphModule({}, self.graph).forward
        constants = [x.detach() for x in reversed(self.constants.values())]
        return lambda *inputs: forward(*constants, *inputs)

    def _output_node(self, x: Any) -> Any:
        is_scratch = isinstance(x, Tensor) and any(_share_memory(x, each) for each in self.scratch)
        return self.graph.call_method("clone", (self._node(x),)) if is_scratch else self._node_if_tensor(x)

    def _node_if_tensor(self, x: Any) -> Any:
        return self._node(x) if isinstance(x, Tensor) else x

    def _node(self, x: Tensor) -> fx.Node:
        """A tensor that the function did not make is a constant, passed ahead of the inputs."""
        if id(x) not in self.nodes:
            with self.graph.inserting_before():
                node = self.graph.placeholder(f"constant_{len(self.constants)}")
            self.nodes[id(x)], self.constants[node] = (node, x), x
        return self.nodes[id(x)][0]


def _share_memory(a: Tensor, b: Tensor) -> bool:
    return a.dtype == b.dtype and a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


class _CudaGraph:
    """A graph holds bare addresses, so this keeps `replay`, which owns the constants, alive."""

    def __init__(self, replay: Replay, examples: list[Tensor]) -> None:
        self.replay, self.graph, self.slots = replay, torch.cuda.CUDAGraph(), [x.clone() for x in examples]
        # Capturing runs nothing, so the call that was recorded stays the only one.
        with torch.inference_mode(), torch.cuda.graph(self.graph):
            self.results = replay(*self.slots)

    def __call__(self, *inputs: Tensor) -> Any:
        copy_each(self.slots, list(inputs))
        self.graph.replay()
        return _copied(self.results)
