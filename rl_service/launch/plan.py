"""`rl-service validate`: what a run would do and need, without starting it."""

from collections import defaultdict

from rl_service.credentials import redact
from rl_service.launch import fit
from rl_service.launch.halving import check_scheduler
from rl_service.spec.needs import needs_of
from rl_service.spec.trial import Experiment, Trial
from rl_service.store.location import Location
from rl_service.store.output import trial_folders
from rl_service.store.standing import standing

_MOST_ARMS_SHOWN = 40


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
    if len(arms) > len(rows):
        lines.append(f"  and {len(arms) - len(rows)} more arms")
    return redact("\n".join(lines))


def validate(experiments: list[Experiment], output: Location, num_cpus: int | None, on_cluster: bool) -> None:
    for experiment in experiments:
        check_scheduler(experiment)
        if not on_cluster:
            fit.check_fit(experiment.trials, [fit.this_machine(num_cpus)])
        print(describe_arms(experiment, with_needs=True))
        finished = sum(standing(trial, folder).is_complete for trial, folder in trial_folders(output, experiment))
        if finished and not experiment.smoke:
            print(f"  {finished} of them have finished in {output}")
