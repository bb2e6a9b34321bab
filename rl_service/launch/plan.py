"""`rl-service validate`: what a run would do and need, without starting it."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator

from rl_service.credentials import redact
from rl_service.envs.batch import describe_plan, plan_batch
from rl_service.envs.look import concerns, look
from rl_service.envs.reading import explain, left_out
from rl_service.errors import InputError, SettingError
from rl_service.launch import fit
from rl_service.launch.halving import check_scheduler
from rl_service.report.text import Table
from rl_service.spec.checks import blaming, check_trial
from rl_service.spec.load import Options, load_experiments, tuned_examples
from rl_service.spec.needs import needs_of
from rl_service.spec.trial import Experiment, Trial
from rl_service.store.location import Location
from rl_service.store.output import trial_folders
from rl_service.store.standing import standing

_MOST_ARMS_SHOWN = 40
_MOST_ENVS_SHOWN = 12
_ENVS_LOOKED_AT = 4


def describe_arms(experiment: Experiment, with_needs: bool = False) -> str:
    arms: dict[str, list[Trial]] = defaultdict(list)
    for trial in experiment.trials:
        arms[trial.arm].append(trial)
    rows = []
    for arm, trials in list(arms.items())[:_MOST_ARMS_SHOWN]:
        settings, seeds = trials[0].settings, [trial.seed for trial in trials]
        row = [arm, f"{settings.algorithm.name} on {settings.env.id}", f"reward = {settings.reward_sum()}"]
        row += [
            settings.stop.describe(),
            f"seeds {','.join(map(str, seeds))}" if len(seeds) < 7 else f"{len(seeds)} seeds",
        ]
        if with_needs:
            needs = needs_of(trials[0])
            gpus = f", {needs.total('GPU'):g} GPU" if needs.total("GPU") else ""
            row.append(f"each {needs.total('CPU'):g} CPU{gpus}, {needs.bytes / 2**30:.1f} GiB")
        rows.append(row)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"{experiment.name}: {len(experiment.trials)} trials{' (smoke)' if experiment.smoke else ''}"]
    lines += ["  " + "  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows]
    for variant, space in experiment.spaces.items():
        lines.append(f"  Optuna adds points to {variant} until it has {space.num_samples}.")
    if len(arms) > len(rows):
        lines.append(f"  and {len(arms) - len(rows)} more arms")
    return redact("\n".join(lines))


def describe_envs(experiment: Experiment, num_cores: int) -> Iterator[str]:
    """How each distinct env is read and stepped, and what a few random episodes of it are like."""
    trials = {(repr(trial.settings.env), _is_normalized(trial)): trial for trial in reversed(experiment.trials)}
    for trial in list(reversed(trials.values()))[:_MOST_ENVS_SHOWN]:
        env, normalized = trial.settings.env, _is_normalized(trial)
        spaces = check_trial(trial.settings, trial.files)[0].spaces
        yield f"  {env.id}{f' in {trial.arm}' if len(trials) > 1 else ''}"
        yield from (f"    {line}" for line in explain(spaces, normalized) + left_out(spaces))
        num_envs = trial.settings.resources.num_envs_per_env_runner
        try:
            with blaming("env", env.id):
                plan = plan_batch(env, num_envs, spaces, num_cores)
                seen = look(env, spaces, num_envs if plan.kind != "serial" else min(num_envs, _ENVS_LOOKED_AT))
        except SettingError as error:
            raise InputError(f"{experiment.name}: in a random episode, {error.message}") from error
        yield f"    {seen}, {describe_plan(env, plan)}"
        yield from (f"    Note: {concern}" for concern in concerns(env, spaces, seen, normalized))
    if len(trials) > _MOST_ENVS_SHOWN:
        yield f"  and {len(trials) - _MOST_ENVS_SHOWN} more envs"


def _is_normalized(trial: Trial) -> bool:
    return getattr(trial.settings.algorithm, "normalize_observations", False)


def unseen_entries(trials: list[Trial]) -> list[str]:
    spaces = (check_trial(trial.settings, trial.files)[0].spaces for trial in {t.arm: t for t in trials}.values())
    return list(dict.fromkeys(line for each in spaces for line in left_out(each)))


def cores_per_cpu(trials: list[Trial], cores: float) -> float:
    """Above 1 if all the trials together leave cores free."""
    reserved = sum(bundle.get("CPU", 0) for trial in trials for bundle in trial.settings.resources.bundles())
    return max(1.0, cores / reserved) if reserved else 1.0


def validate(experiments: list[Experiment], output: Location, num_cpus: int | None, on_cluster: bool) -> None:
    for experiment in experiments:
        check_scheduler(experiment)
        if not on_cluster:
            fit.check_fit(experiment.trials, [fit.this_machine(num_cpus)])
        print(describe_arms(experiment, with_needs=True))
        cores = 1 if on_cluster else cores_per_cpu(experiment.trials, fit.this_machine(num_cpus).cpus)
        for line in describe_envs(experiment, int(cores)):
            print(redact(line), flush=True)
        finished = sum(standing(trial, folder).is_complete for trial, folder in trial_folders(output, experiment))
        if finished and not experiment.smoke:
            print(f"  {finished} of them have finished in {output}")


def describe_examples() -> str:
    rows = []
    for name, file in tuned_examples().items():
        [experiment] = load_experiments([file], Options(check=False))
        stops, trials = [trial.settings.stop for trial in experiment.trials], experiment.trials
        steps, episodes = sum(stop.env_steps or 0 for stop in stops), sum(stop.episodes or 0 for stop in stops)
        cost = " and ".join(f"{n:,} {unit}" for n, unit in ((steps, "steps"), (episodes, "episodes")) if n)
        cpus = max(sum(bundle["CPU"] for bundle in trial.settings.resources.bundles()) for trial in trials)
        about = textwrap.shorten(experiment.overview.description, 70, placeholder=" ...")
        rows.append([name, str(len(trials)), cost, f"{cpus:g}", about])
    table = Table("Tuned examples", ["name", "trials", "budget of all trials", "CPUs a trial", "about"], rows)
    advice = "Run one with `rl-service tune NAME`. `rl-service validate NAME` measures its env's speed and its memory."
    return f"{table.as_text(len(rows))}\n\n{advice}"
