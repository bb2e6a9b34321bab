"""Writes a policy as one ONNX file, traced from the functions that training runs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rl_service.errors import InputError
from rl_service.networks.inputs import Tensors

_DESCRIPTION = (
    "One step of a policy, from raw observations to the env's actions. If there are `state/*` inputs, pass zeros "
    "and first=true at an episode's start, and afterwards the `next_state/*` outputs of the step before."
)


def _input_name(part: str) -> str:
    return part if part == "obs" else f"obs/{part}"


class _WithoutGenerators(TorchFunctionMode):
    """ONNX has random operators, but nothing like torch's generators."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **{key: value for key, value in (kwargs or {}).items() if key != "generator"})


class _PolicyStep(nn.Module):
    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module
        self.generator = torch.Generator()
        self.input_names = list(self.example(1))

    @torch.no_grad()
    def example(self, rows: int) -> Tensors:
        """The file's inputs, by name."""
        parts = self.module.rewards.spaces.parts
        blanks = {name: torch.from_numpy(part.blank(rows)) for name, part in parts.items()}
        frames = {name: x[:, -1].contiguous() if parts[name].frames > 1 else x for name, x in blanks.items()}
        inputs = {_input_name(name): x for name, x in frames.items()}
        if memory := self.module.memory.begin(frames, self.generator):
            inputs |= {flag: torch.zeros(rows, dtype=torch.bool) for flag in ("first", "died")}
            inputs |= {f"state/{name}": state.clone() for name, state in memory.items()}
        noise = self.module.noise((rows,), self.generator, False, 0)
        return inputs if noise is None else inputs | {"noise": noise}

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        module, inputs = self.module, dict(zip(self.input_names, tensors, strict=True))
        frames = {name: inputs[_input_name(name)] for name in module.rewards.spaces.parts}
        memory = {name.removeprefix("state/"): x for name, x in inputs.items() if name.startswith("state/")}
        if memory:
            with _WithoutGenerators():
                begun = module.memory.begin(frames, self.generator)
            advanced = module.memory.advance(memory, frames, inputs["died"])
            memory = {name: _choose_rows(inputs["first"], begun[name], advanced[name]) for name in memory}
        actions = module.act(module.memory.observe(memory, frames), inputs.get("noise"))
        return module.actions.to_env(actions), *memory.values()


def _choose_rows(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(condition.reshape(-1, *[1] * (chosen.dim() - 1)), chosen, otherwise)


def export_onnx(module: Any, file: Path, metadata: dict[str, str] | None = None) -> list[str]:
    """Returns a line about each input and output."""
    step = _PolicyStep(module).eval()
    try:
        with _quietly():
            program = _trace_any_batch(step) or _trace(step, rows=1)
    except torch.onnx.OnnxExporterError as error:
        cause = " ".join(str(error.__cause__ or error).split())
        raise InputError(f"this policy uses an operation that cannot be exported: {cause:.300}") from error
    model = program.model
    model.doc_string = _DESCRIPTION
    model.metadata_props.update(metadata or {})
    for node in model.graph:
        # These hold stack traces, with the paths of the exporting machine.
        node.metadata_props.clear()
    program.save(file, external_data=False)
    sides = {"input": model.graph.inputs, "output": model.graph.outputs}
    return [f"{side} {v.name}: {v.dtype.numpy()} {v.shape}" for side, values in sides.items() for v in values]


def _trace_any_batch(step: _PolicyStep) -> Any:
    """None if some code fixes the size of the batch, as `len()` of a tensor does."""
    with suppress(torch.onnx.OnnxExporterError):
        program = _trace(step, rows=2)
        if not any(isinstance(value.shape[0], int) for value in program.model.graph.inputs):
            return program
    return None


def _trace(step: _PolicyStep, rows: int) -> Any:
    inputs = step.example(rows)
    return torch.onnx.export(
        step,
        (list(inputs.values()),),
        input_names=list(inputs),
        output_names=["action", *(f"next_{name}" for name in inputs if name.startswith("state/"))],
        dynamic_shapes=([{0: "batch"}] * len(inputs),) if rows > 1 else None,
        verbose=False,
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns about packages that we do not use, and prints whole graphs when a trace fails."""
    previous = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), redirect_stderr(StringIO()), torch.no_grad():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(previous)
