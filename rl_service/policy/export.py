"""Writes a policy as one ONNX file, traced from the functions that training runs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from io import StringIO
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rl_service.core.columns import join_columns, map_columns
from rl_service.core.entries import MASK
from rl_service.envs.masks import MASK_KEY
from rl_service.errors import InputError
from rl_service.networks.inputs import Tensors
from rl_service.rollout.agent import Agent
from rl_service.rollout.carry import Carry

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
    def __init__(self, agent: Agent[Any]) -> None:
        super().__init__()
        self.agent, self.generator = agent, torch.Generator()
        spaces = agent.spaces
        mask, seen = spaces.mask, spaces.parts.get(MASK_KEY)
        # Gymnasium's mask for MultiBinary has one number where we need two flags.
        self.mask_is_an_input = bool(mask and not (mask.source == "observation" and seen and seen.width == mask.width))
        self.kept = {f"frames/{name}": name for name in agent.rewards.stacks}
        """The names in the file of those parts of the policy's input that go on to the next step."""
        self.kept |= {name.lstrip("/"): name for name in agent.memory_parts}
        self.input_names = list(self.example(1))
        layout = spaces.action_layout
        self.output_names = [f"action/{name}" for name in layout.controls] if layout.is_nested else ["action"]
        self.output_names += [f"next_{name}" for name in self.input_names if name.startswith("state/")]

    @torch.no_grad()
    def example(self, rows: int) -> Tensors:
        """The file's inputs, by name."""
        agent, parts = self.agent, self.agent.spaces.parts
        blanks = {name: torch.from_numpy(part.blank(rows)) for name, part in parts.items()}
        frames = {name: x[:, -1].contiguous() if parts[name].frames > 1 else x for name, x in blanks.items()}
        inputs = {_input_name(name): x for name, x in frames.items()}
        if self.mask_is_an_input:
            inputs[MASK_KEY] = torch.ones(rows, agent.parts[MASK].width, dtype=torch.bool)
        if states := self._states(Carry.begin(agent.rewards, frames | agent.blank_memory(rows), self.generator)):
            inputs |= {flag: torch.zeros(rows, dtype=torch.bool) for flag in ("first", "died")}
            inputs |= {f"state/{name}": state.clone() for name, state in states.items()}
        noise = agent.noise((rows,), self.generator, False, 0)
        return inputs if noise is None else inputs | {"noise": noise}

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        agent, inputs = self.agent, dict(zip(self.input_names, tensors, strict=True))
        frames = {name: inputs[_input_name(name)] for name in agent.spaces.parts}
        if agent.spaces.mask:
            frames[MASK] = inputs[MASK_KEY] if self.mask_is_an_input else frames[MASK_KEY].flatten(1) != 0
        carry = self._see(frames, inputs) if "first" in inputs else Carry(frames, {})
        decision = agent.act(carry.obs, inputs.get("noise"))
        states = self._states(Carry(carry.obs | decision.memory, carry.states))
        return *self._by_control(decision.for_env), *states.values()

    def _see(self, frames: Tensors, inputs: Tensors) -> Carry:
        rewards, obs = self.agent.rewards, {name: inputs[f"state/{label}"] for label, name in self.kept.items()}
        before = Carry(obs, {name: inputs[f"state/{name}"] for name in rewards.stateful})
        memory = {name: obs[name] for name in self.agent.memory_parts}
        with _WithoutGenerators():
            begun = Carry.begin(rewards, frames | map_columns(torch.zeros_like, memory), self.generator)
        both = [begun, before.see(rewards, frames | memory, inputs["died"])]
        return join_columns(lambda pair: pair[0] if pair[0] is pair[1] else _choose_rows(inputs["first"], *pair), both)

    def _states(self, carry: Carry) -> Tensors:
        return {label: carry.obs[name] for label, name in self.kept.items()} | carry.states

    def _by_control(self, rows: Tensor) -> list[Tensor]:
        layout = self.agent.spaces.action_layout
        if layout.is_row_shaped:
            return [rows]
        shaped = {c: rows[:, c.columns].reshape(rows.shape[0], *c.space.shape) for c in layout.controls.values()}
        return [x if isinstance(control.space, gym.spaces.Box) else x.long() for control, x in shaped.items()]


def _choose_rows(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(condition.reshape(-1, *[1] * (chosen.dim() - 1)), chosen, otherwise)


def export_onnx(agent: Agent[Any], file: Path, metadata: dict[str, str] | None = None) -> list[str]:
    """Returns a line about each input and output."""
    step = _PolicyStep(agent).eval()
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
        output_names=step.output_names,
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
