"""The sections of a spec that belong to no env, algorithm or reward."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SerializeAsAny, field_validator, model_validator

from rl_service import credentials
from rl_service.algorithms.registry import parse_algorithm
from rl_service.algorithms.resources import Resources
from rl_service.algorithms.settings import AlgorithmSettings
from rl_service.envs.settings import EnvSettings
from rl_service.errors import SettingError, suggest
from rl_service.rewards.registry import metric_name, resolve_rewards, reward_class
from rl_service.settings import Count, Number, Positive, Settings, Whole
from rl_service.spec.figures import Figure
from rl_service.spec.scheduler import Scheduler, Search
from rl_service.spec.stop import Stop

MAX_TRIALS = 10_000


class StartFrom(Settings):
    """Starts from another trial's weights, with empty replay and new optimisers."""

    spec: str | None = None
    """A spec beside this one, or a tuned example. Its trial of the same seed is used, as of its `stop`."""
    variant: str | None = None
    """Which of that spec's variants, if it has several."""
    run: str | None = None
    """In place of `spec`: an MLflow run id, a unique prefix of one, or a trial's folder."""
    step: Count | None = None
    """Which of that run's snapshots. By default the latest, so that extending the run starts new trials."""
    critics: bool = True
    """Whether value networks are carried over too, or start afresh."""

    @field_validator("run", mode="before")
    @classmethod
    def _need_text(cls, run: Any) -> Any:
        if isinstance(run, int | float):
            raise ValueError("YAML reads this id as a number. Put it in quotes.")
        return run

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if (self.spec is None) == (self.run is None):
            raise SettingError((), "needs either spec or run")
        self.refuse_unused(["step"] if self.spec else ["variant"], f"together with {'spec' if self.spec else 'run'}")
        return self


class Evaluation(Settings):
    episodes: Annotated[Count, Field(le=100_000)] = 10
    """Fresh episodes in each evaluation."""
    explore: bool = False
    """Whether actions are sampled, as in training, or greedy."""
    interval: Count | None = None
    """Env steps between evaluations. By default, a tenth of the budget. There is always one at the end."""
    video: bool = True
    """Whether the trial ends with a short video of its policy, if the env can be drawn."""
    env: EnvSettings | None = None
    """Changes to the `env` section for evaluation alone, such as `{kwargs: {level: 9}}`."""


class Checkpoints(Settings):
    interval_s: Positive = 60.0
    """Seconds between checkpoints, stretched if writing them would take over a tenth of the time."""
    num_to_keep: Annotated[Count, Field(ge=2)] = 2
    """Older ones are deleted. A damaged one falls back to the one before."""


class TrialSettings(Settings):
    """One trial, with every variant, grid and default resolved."""

    env: EnvSettings
    algorithm: Annotated[SerializeAsAny[AlgorithmSettings], BeforeValidator(parse_algorithm)]
    rewards: Annotated[dict[str, dict[str, Any]], BeforeValidator(resolve_rewards)] = Field(
        default={"task": {}}, validate_default=True
    )
    resources: Resources = Resources()
    evaluation: Evaluation = Evaluation()
    checkpoints: Checkpoints = Checkpoints()
    stop: Stop
    start_from: StartFrom | None = None
    files: list[str] = Field(default_factory=list)
    """Other files or folders beside the spec that plug-ins open. They travel with the trial."""

    @model_validator(mode="before")
    @classmethod
    def _complete_the_evaluation_env(cls, values: Any) -> Any:
        """Its kwargs are added to the training env's, unless it has another id."""
        evaluation = values.get("evaluation") if isinstance(values, dict) else None
        changes = evaluation.get("env") if isinstance(evaluation, dict) else None
        if not isinstance(changes, dict) or not isinstance(env := values.get("env"), dict):
            return values
        is_same_env = str((env | changes).get("id")).lower() == str(env.get("id")).lower()
        inherited = env.get("kwargs", {}) if is_same_env else {}
        own = changes.get("kwargs", {})
        kwargs = inherited | own if isinstance(inherited, dict) and isinstance(own, dict) else own
        return values | {"evaluation": values["evaluation"] | {"env": env | changes | {"kwargs": kwargs}}}

    @model_validator(mode="after")
    def _check_online_limits(self) -> Self:
        name = self.algorithm.name
        if self.algorithm.has_policy:
            if self.stop.episodes:
                raise SettingError("stop.episodes", f"is for the online methods. Give {name} env_steps.")
            return self
        self.refuse_unused(["evaluation", "start_from"], f"with {name}, which has many runs and no one policy")
        if self.stop.is_conditional:
            raise SettingError("stop", f"{name} has many runs in one trial, so it stops only by env_steps or episodes")
        if self.rewards != resolve_rewards({"task": {}}):
            raise SettingError("rewards", f"{name} learns from the task's own reward alone")
        if self.resources != Resources(num_cpus_for_main_process=self.resources.num_cpus_for_main_process):
            raise SettingError("resources", f"{name} runs in one process, with one env for each of its num_runs")
        return self

    @model_validator(mode="after")
    def _refuse_credentials(self) -> Self:
        """Only an env's kwargs have a way to get them to the plug-in without storing them."""
        for section, values in {"algorithm": self.algorithm.as_data(), "rewards": self.rewards}.items():
            for path, value in credentials.leaves(values):
                if isinstance(value, str) and credentials.is_credential(path[-1:], value):
                    message = "looks like a credential, and would be stored. Read it from os.environ in your class."
                    raise SettingError((section, *path), message)
        return self

    @property
    def evaluation_env(self) -> EnvSettings:
        return self.evaluation.env or self.env

    @property
    def envs(self) -> list[EnvSettings]:
        return [self.env, self.evaluation.env] if self.evaluation.env else [self.env]

    def reward_settings(self) -> dict[str, Any]:
        return {name: reward_class(name).Settings.model_validate(s) for name, s in self.rewards.items()}

    def reward_sum(self) -> str:
        terms = []
        for name, section in self.rewards.items():
            term = " x ".join(map(metric_name, filter(None, (name, section["times"]))))
            term = term if section["normalize"] == "none" else f"{section['normalize']}({term})"
            weight = section["weight"]
            shown = f"({weight[0][1]:g} to {weight[-1][1]:g})" if isinstance(weight, list) else f"{weight:g}"
            terms.append(term if weight == 1 else f"{shown} x {term}")
        return " + ".join(terms)


def _count_to_list(seeds: Any) -> Any:
    if isinstance(seeds, list):
        if len(set(map(str, seeds))) < len(seeds) or not seeds:
            raise ValueError("should list each seed once")
        return seeds
    if isinstance(seeds, bool) or not isinstance(seeds, int) or not 1 <= seeds <= MAX_TRIALS:
        raise ValueError(f"should be a count from 1 to {MAX_TRIALS:,} or a list of seeds, not {seeds!r}")
    return list(range(seeds))


class Repeats(Settings):
    """A variant may change these too."""

    seeds: Annotated[list[Whole], BeforeValidator(_count_to_list)] = [0]  # noqa: RUF012
    """A count, for the seeds 0, 1, ..., or a list."""
    num_samples: Annotated[Count, Field(le=MAX_TRIALS)] = 1
    """How many points to draw, or for a `search` to choose, from `uniform`, `loguniform` and `choice` values."""


def _number_or_variant(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float | str | None):
        raise ValueError(f"should be a number or a variant's name, not {value!r}")
    return value


def _seed_rule(value: Any) -> Any:
    if str(value).lower() in ("mean", "all"):
        return value.lower()
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError(f"should be mean, all or a count of seeds, not {value!r}")
    return value


Bound = Annotated[float | str | None, BeforeValidator(_number_or_variant)]


class Claim(Settings):
    metric: str
    """Such as `eval/task_return`."""
    variant: str | None = None
    """May be left out if the spec has only one."""
    above: Bound = None
    """The metric is at least this number, or this variant's mean."""
    below: Bound = None
    """The metric is at most this number, or this variant's mean."""
    times: Number = 1.0
    """Scales the other variant's mean."""
    other_metric: str | None = None
    """What is read from the other variant, if it logs the quantity under another name."""
    beyond_noise: bool = False
    """The whole 95% interval of the difference from the other variant must meet the bound."""
    seeds: Annotated[Literal["mean", "all"] | int, BeforeValidator(_seed_rule)] = "mean"
    """Whether it must hold for the mean over seeds, for all of them, or for this many."""
    by_env_steps: Count | None = None
    """Read the value from the last round of training up to this step. By default, that at the variant's `stop`."""
    where: dict[str, Any] = Field(default_factory=dict)
    """Picks a grid point, as in `{algorithm.lr: 1e-3}`."""

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.above is None and self.below is None:
            raise SettingError((), "needs `above` or `below`")
        if not isinstance(self.above, str) and not isinstance(self.below, str):
            self.refuse_unused(["times", "other_metric", "beyond_noise"], "unless `above` or `below` names a variant")
        return self

    @property
    def metrics(self) -> list[str]:
        return [self.metric, self.other_metric] if self.other_metric else [self.metric]

    def check_variants(self, variants: list[str]) -> None:
        if self.variant is None and len(variants) > 1:
            raise SettingError((), f"needs a variant. {suggest('', variants)}")
        for key in ("variant", "above", "below"):
            name = getattr(self, key)
            if isinstance(name, str) and name not in variants:
                raise SettingError(key, f"there is no variant '{name}'. {suggest(name, variants)}")


class Overview(Settings):
    """What a spec says about the experiment as a whole."""

    description: Annotated[str, BeforeValidator(lambda text: text or ""), AfterValidator(credentials.redact)] = ""
    """Shown in the report and on the MLflow experiment."""
    claims: list[Claim] = Field(default_factory=list)
    """What the results should show."""
    figures: list[Figure] = Field(default_factory=list)
    """What the report draws. By default, the curves of the claimed metrics and of the task's return."""
    scheduler: Scheduler | None = None
    """Stops the weaker trials of a grid or a random search early."""
    search: Search | None = None
    """`optuna` chooses each point from the scores so far, in place of drawing them all at random."""

    @model_validator(mode="before")
    @classmethod
    def _let_a_search_take_over_the_scheduler(cls, values: Any) -> Any:
        search, scheduler = values.get("search"), values.get("scheduler")
        if not isinstance(search, str | dict) or not isinstance(scheduler, dict):
            return values
        own = {"name": search} if isinstance(search, str) else search
        taken = {key: value for key, value in scheduler.items() if (key, value) != ("name", "asha")}
        for key in taken.keys() & own.keys():
            raise SettingError(("scheduler", key), "is given in `search` too")
        return values | {"search": taken | own, "scheduler": None}

    @property
    def claimed_metrics(self) -> list[str]:
        return [metric for claim in self.claims for metric in claim.metrics]
