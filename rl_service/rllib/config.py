"""Our AlgorithmConfig. Each setting of a spec is an attribute, which builder methods and Tune's grids change."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import ValidationError
from ray import cloudpickle
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rl_service import plugins
from rl_service.algorithms.registry import learner_class, parse_algorithm, settings_class
from rl_service.algorithms.resources import Resources
from rl_service.algorithms.settings import AlgorithmSettings
from rl_service.envs.make import probe_spaces
from rl_service.envs.settings import EnvSettings
from rl_service.envs.spaces import Spaces
from rl_service.errors import InputError, suggest
from rl_service.ray_internals import has_connector, leave_syncing_to_us
from rl_service.rewards.registry import RewardSections, resolve_rewards
from rl_service.rllib.algorithm import ArrayAlgorithm
from rl_service.rllib.episodes import spaces_after_connectors
from rl_service.rllib.refusals import refuse_ignored
from rl_service.rllib.runner import ArrayEnvRunner
from rl_service.settings import first_fault

_ENV_OPTIONS = EnvSettings.model_fields.keys() - {"id", "kwargs"}


@dataclass(frozen=True)
class Opaque[T]:
    """Keeps a large value from Tune, which would copy it, search it and write it into every result."""

    value: T = field(repr=False)

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class ArrayConfig(AlgorithmConfig):
    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or ArrayAlgorithm)
        self.name = "random"
        self.env_options: dict[str, Any] = {}
        """The spec's `env` section, but for the id and the kwargs, which are RLlib's `env` and `env_config`."""
        self.rewards: RewardSections = {"task": {}}
        self.trial_seed = 0
        self.files: Opaque[plugins.Bundle] = Opaque({})
        self.probed: Opaque[tuple[EnvSettings, Spaces]] | None = None
        self.env_runner_cls, self.rollout_fragment_length = ArrayEnvRunner, "auto"
        # A slow env is not a dead one.
        self.sample_timeout_s, self.delay_between_env_runner_restarts_s = None, 0.0
        self.add_default_connectors_to_env_to_module_pipeline = self.log_sys_usage = False
        # Our Learners never run them, and each inspects the whole stack as it is built.
        self.add_default_connectors_to_learner_pipeline = False
        leave_syncing_to_us(self)

    @classmethod
    def of(
        cls,
        env: EnvSettings,
        algorithm: AlgorithmSettings,
        rewards: RewardSections,
        resources: Resources,
        seed: int,
        files: plugins.Bundle,
    ) -> Self:
        config = cls()
        config.env_options = env.as_data()
        config.env, config.env_config = config.env_options.pop("id"), config.env_options.pop("kwargs")
        config.rewards, config.trial_seed, config.files = rewards, seed, Opaque(files)
        for name, value in (algorithm.as_data() | resources.as_data()).items():
            setattr(config, name, value)
        return config

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "seed" and value is not None:
            # RLlib's own use of it gives neighbouring workers overlapping streams, and slows torch down.
            name = "trial_seed"
        elif name == "grad_clip" and value is None and "name" in vars(self):
            value = 0.0 if self.grad_clip is not None else None
        super().__setattr__(name, value)

    def get_state(self) -> dict[str, Any]:
        """RLlib leaves out every value of -1, with which it marks its own deprecated settings."""
        dropped = {name: value for name, value in vars(self).items() if isinstance(value, float | int) and value == -1}
        return super().get_state() | dropped

    def training(self, **changes: Any) -> Self:
        """Takes every setting of the spec's `algorithm` section, and `rewards` as a spec writes them."""
        ours = [*self._setting_names(), "rewards"]
        if "train_batch_size_per_learner" in changes:
            changes["train_batch_size"] = changes.pop("train_batch_size_per_learner") * max(1, self.num_learners)
        for name in changes.keys() - {*ours, *inspect.signature(super().training).parameters}:
            raise InputError(f"{self.name} has no setting '{name}'. {suggest(name, ours)}")
        for name in changes.keys() & ours:
            setattr(self, name, changes.pop(name))
        super().training(**changes)
        return self

    def environment(self, *args: Any, **changes: Any) -> Self:
        """Also takes the settings of the spec's `env` section, such as `frame_stack`."""
        self.env_options = self.env_options | {name: changes.pop(name) for name in changes.keys() & _ENV_OPTIONS}
        super().environment(*args, **changes)
        return self

    @property
    def settings(self) -> AlgorithmSettings:
        with self._checking():
            values = {name: getattr(self, name) for name in self._setting_names()}
            if values.get("rollout_fragment_length") == "auto":
                values["rollout_fragment_length"] = None
            return parse_algorithm(values)

    @property
    def env_settings(self) -> EnvSettings:
        with self._checking():
            return EnvSettings.model_validate({"id": self.env, "kwargs": dict(self.env_config)} | self.env_options)

    @property
    def trial_resources(self) -> Resources:
        with self._checking():
            return Resources.model_validate({name: getattr(self, name) for name in Resources.model_fields})

    @property
    def env_spaces(self) -> Spaces:
        """Found once, and then carried to the runners and Learners."""
        env = self.env_settings
        if self.probed is None or self.probed.value[0] != env:
            object.__setattr__(self, "probed", Opaque((env, probe_spaces(env))))
        assert self.probed
        return self.probed.value[1]

    def validate(self) -> None:
        """In place of RLlib's checks, which are of settings that are refused here."""
        if not self.in_evaluation:
            refuse_ignored(self, [*self._setting_names(), *Resources.model_fields])
            self.settings.check(self.env_spaces, self.trial_resources)

    def get_default_learner_class(self) -> Any:
        with self._checking():
            found = learner_class(self.name)
        # A remote Learner gets its class before it has the trial's files.
        for module in list(sys.modules.values()) if ":" in self.name else ():
            if plugins.name_in_bundle(str(vars(module).get("__file__"))):
                cloudpickle.register_pickle_by_value(module)
        return found

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        spaces = spaces_after_connectors(self) if has_connector(self) else self.env_spaces
        with self._checking():
            settings = self.settings
            if self.num_gpus_per_learner and getattr(settings, "precision", None) == "auto":
                settings = settings.model_copy(update={"precision": "float32"})
            return self.learner_class.Agent.spec(settings, resolve_rewards(self.rewards), spaces)

    def _setting_names(self) -> list[str]:
        with self._checking():
            return list(settings_class(self.name).model_fields)

    @contextmanager
    def _checking(self) -> Iterator[None]:
        plugins.activate(self.files.value)
        try:
            yield
        except ValidationError as error:
            raise first_fault(error) from error
