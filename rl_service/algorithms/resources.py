"""The `resources` section of a spec, in RLlib's names."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from rl_service.errors import SettingError
from rl_service.settings import Count, NonNegative, Settings, Whole


class Resources(Settings):
    num_env_runners: Annotated[Whole, Field(le=1024)] = 0
    """Processes that play episodes. At 0 the trial's main process does."""
    num_envs_per_env_runner: Annotated[Count, Field(le=65_536)] = 8
    """Envs that each of them steps together."""
    num_learners: Annotated[Whole, Field(le=64)] = 0
    """Processes that train, each on its share of the envs. At 0 the trial's main process does."""
    num_cpus_for_main_process: NonNegative = 1
    """Like the next two, it may be a fraction."""
    num_cpus_per_env_runner: NonNegative = 1
    """Reserved for each remote runner."""
    num_cpus_per_learner: NonNegative = 1
    """Reserved for each remote Learner."""
    num_gpus_per_learner: Annotated[NonNegative, Field(le=1)] = 0
    """0, 1, or a fraction so that trials share a GPU."""
    sample_while_learning: bool = False
    """Remote runners gather the next round during this one's updates, so they act on weights that are one round old."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if not self.num_env_runners:
            self.refuse_unused(["num_cpus_per_env_runner", "sample_while_learning"], "while num_env_runners is 0")
        if not self.num_learners:
            self.refuse_unused(["num_cpus_per_learner"], "while num_learners is 0")
        if self.num_learners > 1 and self.num_gpus_per_learner % 1:
            raise SettingError(
                "num_gpus_per_learner", "several Learners need a whole GPU each, as NCCL cannot share one"
            )
        if self.num_envs % self.num_shards:
            message = f"{self.num_envs} envs cannot be shared evenly by {self.num_learners} Learners"
            raise SettingError("num_learners", message)
        for name in ("num_cpus_for_main_process", "num_cpus_per_env_runner", "num_cpus_per_learner"):
            cpus = getattr(self, name)
            if cpus < 0.001 or (cpus > 1 and cpus % 1):
                raise SettingError(name, "Ray needs a whole number, or a fraction between 0.001 and 1")
        return self

    @property
    def num_envs(self) -> int:
        return max(1, self.num_env_runners) * self.num_envs_per_env_runner

    @property
    def num_shards(self) -> int:
        return max(1, self.num_learners)

    def bundles(self) -> list[dict[str, float]]:
        """What each process reserves, in the order that RLlib expects: main, runners, Learners."""
        gpu = {"GPU": self.num_gpus_per_learner} if self.num_gpus_per_learner else {}
        main = {"CPU": self.num_cpus_for_main_process} | ({} if self.num_learners else gpu)
        runners = [{"CPU": self.num_cpus_per_env_runner}] * self.num_env_runners
        return [main, *runners, *[{"CPU": self.num_cpus_per_learner} | gpu] * self.num_learners]
