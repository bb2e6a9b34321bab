"""Trials that start from another's weights: the order to run them in, and handing the weights over."""

from typing import Any

from rl_service import plugins
from rl_service.envs.reading import explain
from rl_service.errors import InputError
from rl_service.launch.job import Job
from rl_service.spec.checks import check_trial
from rl_service.spec.model import Overview
from rl_service.spec.trial import Experiment, Trial
from rl_service.store.checkpoints import Snapshots
from rl_service.store.folder import TrialFolder
from rl_service.store.layout import find_run
from rl_service.store.location import Location
from rl_service.store.output import trial_folders
from rl_service.store.standing import standing


class WarmStarts:
    def __init__(self, pending: list[Job], output: Location) -> None:
        """Raises if a source is missing or does not fit. Nothing ever falls back to fresh weights."""
        self.pending, self.output = pending, output
        self.by_identity = {job.trial.identity: job for job in pending}
        self.sources: dict[str, TrialFolder] = {}
        self._carried: dict[tuple[str, str], list[str]] = {}
        for job in pending:
            if job.trial.settings.start_from and not Snapshots(job.folder, "start").steps():
                self.sources[job.trial.identity] = self._find_source(job)

    def source_paths(self) -> set[str]:
        return {folder.root.path for folder in self.sources.values()}

    def waves(self) -> list[list[Job]]:
        """Each wave needs only those before it."""
        depths = [self._depth(job) for job in self.pending]
        return [[j for j, d in zip(self.pending, depths, strict=True) if d == depth] for depth in sorted(set(depths))]

    def hand_over(self, job: Job) -> bool:
        """Copies the source's weights into the job's folder. Fails the job if its source did not finish."""
        folder, source = self.sources.get(job.trial.identity), job.trial.source
        if folder is None:
            return True
        if source and standing(source, folder).last_step is None:
            job.folder.set_state(
                job.trial, "failed", error=f"it starts from {source.spec}: {source.name}, which did not finish"
            )
            return False
        step, weights = Snapshots(folder).load(self._step(job, folder))
        carried = self._carried[job.trial.spec, job.trial.arm]
        job.folder.note_source(folder, step)
        Snapshots(job.folder, "start").save(step, {name: weights[name] for name in carried})
        return True

    def _depth(self, job: Job) -> int:
        source = job.trial.source and self.by_identity.get(job.trial.source.identity)
        return 1 + self._depth(source) if source else 0

    def _step(self, job: Job, folder: TrialFolder) -> int | None:
        start, source = job.trial.settings.start_from, job.trial.source
        if source is None:
            return start and start.step  # type: ignore[return-value]
        return standing(source, folder).last_step

    def _find_source(self, job: Job) -> TrialFolder:
        start, source = job.trial.settings.start_from, job.trial.source
        try:
            if source is None:
                assert start and start.run
                folder = find_run(self.output, start.run)
                source = folder.trial()
                Snapshots(folder).load(start.step)
            elif source.identity in self.by_identity:
                folder = self.by_identity[source.identity].folder
            else:
                [(_, folder)] = trial_folders(self.output, Experiment(source.spec, Overview(), [source], source.smoke))
                if standing(source, folder).last_step is None:
                    raise InputError(
                        f"{source.spec}: {source.name} has not finished in {self.output}. Name that spec too."
                    )
            if (job.trial.spec, job.trial.arm) not in self._carried:
                self._carried[job.trial.spec, job.trial.arm] = carried_weights(source, job.trial)
        except InputError as error:
            raise InputError(f"{job.label}: start_from: {error}") from error
        return folder


def carried_weights(source: Trial, trial: Trial) -> list[str]:
    """The names of the weights that carry over. The whole policy must; of rewards, those that both trials have."""
    if not source.settings.algorithm.has_policy:
        raise InputError(f"{source.settings.algorithm.name} leaves no weights to start from")
    old_inputs, new_inputs = _describe_spaces(source), _describe_spaces(trial)
    if old_inputs != new_inputs:
        raise InputError(f"the spaces do not match. The source has {old_inputs}, and this trial has {new_inputs}.")
    old, module = _module_of(source).state_dict(), _module_of(trial)
    skipped = [
        "rewards.mixer.",
        *(
            f"rewards.members.reward_{n}."
            for n, r in module.rewards.references.items()
            if r not in source.settings.rewards
        ),
    ]
    if trial.settings.start_from and not trial.settings.start_from.critics:
        if not module.critic_keys:
            raise InputError(f"critics: false has no effect on {trial.settings.algorithm.name}, which has no critic")
        skipped += module.critic_keys
    elif len({getattr(each.settings.algorithm, "normalize_values", None) for each in (source, trial)} - {None}) > 1:
        raise InputError(
            "only one of the two critics predicts standardised returns. "
            "Give this trial its source's algorithm.normalize_values, or set start_from.critics to false."
        )
    # A temperature may be tuned in one trial and fixed in the other.
    new = {n: w for n, w in module.state_dict().items() if not n.startswith(tuple(skipped)) and (w.dim() or n in old)}
    dropped = [
        name for name in old if name not in new and not name.startswith((*skipped, "rewards.")) and old[name].dim()
    ]
    if wrong := [name for name, w in new.items() if name not in old or old[name].shape != w.shape] + dropped:
        raise InputError(
            f"the networks differ at '{wrong[0]}'. Give both the same algorithm, hiddens and normalisation."
        )
    return [name for name in new if not name.endswith(trial.settings.algorithm.initialised_weights())]


def _describe_spaces(trial: Trial) -> str:
    probe, rewards = check_trial(trial.settings, trial.files)
    parts = ", ".join(f"{name} {list(part.stacked_shape)}" for name, part in rewards.policy_parts.items())
    readings = "; ".join(explain(probe.spaces, normalized=False))
    return f"inputs ({parts}) and actions {probe.spaces.actions}, where {readings}"


def _module_of(trial: Trial) -> Any:
    from rl_service.policy.config import config_of

    plugins.activate(trial.files)
    return config_of(trial).rl_module_spec.build()
