"""The `rl-service` command: arguments in, calls out. Each command imports only what it needs."""

import argparse
import gc
import io
import json
import math
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rl_service.credentials import redact
from rl_service.errors import InputError


def _tune(arguments: argparse.Namespace) -> int:
    if not arguments.specs:
        from rl_service.launch.plan import describe_examples

        print(describe_examples())
        return 0
    if arguments.debug:
        return _debug(arguments)
    experiments = _experiments(arguments)
    from rl_service.api.experiments import tune_experiments
    from rl_service.launch.launcher import Destination

    destination = Destination(arguments.output, arguments.tracking_uri, arguments.address, arguments.num_cpus)
    return tune_experiments(experiments, destination, arguments.fresh)


def _debug(arguments: argparse.Namespace) -> int:
    from rl_service.launch.debug import debug
    from rl_service.store.layout import output_location

    if len(arguments.specs) > 1 or arguments.address or arguments.num_cpus:
        raise InputError("--debug runs one trial in this process, so give it one spec, and no --address or --num-cpus")
    [experiment] = _experiments(arguments, check=False)
    return debug(experiment, output_location(arguments.output))


def _status(arguments: argparse.Namespace) -> int:
    from rl_service.store.layout import output_location
    from rl_service.upkeep.status import describe_output

    print(describe_output(output_location(arguments.output), arguments.specs))
    return 0


def _clean(arguments: argparse.Namespace) -> int:
    from rl_service.upkeep.clean import clean

    clean(_tracking(arguments), arguments.specs, arguments.yes)
    return 0


def _report(arguments: argparse.Namespace) -> int:
    from rl_service.api.experiments import report_experiments

    return report_experiments(_experiments(arguments, check=False), _tracking(arguments), arguments.check)


def _compare(arguments: argparse.Namespace) -> int:
    from rl_service.api.experiments import compare
    from rl_service.store.layout import output_location

    options, output = _options(arguments, check=False), output_location(arguments.output)
    compare(arguments.specs, options, output, arguments.metric, dict(arguments.bounds))
    return 0


def _evaluate(arguments: argparse.Namespace) -> int:
    from rl_service.api.runs import evaluate
    from rl_service.report.tables import cut_short_note, episodes_table

    names = ("step", "episodes", "explore", "seed", "video", "save_states", "skill", "goal", "output")
    episodes = evaluate(arguments.run, **{name: getattr(arguments, name) for name in names})
    print(episodes_table(episodes).as_text())
    if count := episodes.attrs["cut_short"]:
        print(cut_short_note(f"{count} of the episodes"))
    for note in episodes.attrs["notes"]:
        print(note)
    for file in filter(None, (arguments.video, arguments.save_states)):
        print(f"Wrote {file}")
    return 0


def _export(arguments: argparse.Namespace) -> int:
    from rl_service.api.runs import export

    lines = export(**{name: getattr(arguments, name) for name in ("run", "file", "step", "skill", "goal", "output")})
    print(f"Wrote {arguments.file}", *lines, sep="\n  ")
    return 0


def _imitate(arguments: argparse.Namespace) -> int:
    from rl_service.api.runs import imitate
    from rl_service.report.tables import skills_text

    names = ("run", "states", "step", "seed", "video", "output")
    ranking = imitate(**{name: getattr(arguments, name) for name in names})
    print(skills_text(ranking))
    print(f"Wrote {ranking.attrs['video']}" if ranking.attrs["video"] else "The env cannot be drawn here, so no video.")
    return 0


def _convert(arguments: argparse.Namespace) -> int:
    from rl_service.spec.convert import convert

    spec, notes = convert(Path(arguments.file))
    # A spec is UTF-8, whatever the terminal's encoding.
    sys.stdout.buffer.write(spec.encode())
    sys.stdout.flush()
    if notes:
        print("Not carried over as it was:", *notes, sep="\n  ", file=sys.stderr)
    return 0


def _validate(arguments: argparse.Namespace) -> int:
    if arguments.schema == bool(arguments.specs):
        raise InputError("validate takes either specs or --schema")
    if arguments.schema:
        from rl_service.spec.schema import spec_schema

        print(json.dumps(spec_schema()))
        return 0
    from rl_service.launch.plan import validate
    from rl_service.store.layout import output_location

    on_cluster = bool(arguments.address or os.environ.get("RAY_ADDRESS"))
    validate(_experiments(arguments), output_location(arguments.output), arguments.num_cpus, on_cluster)
    return 0


def _ui(arguments: argparse.Namespace) -> int:
    from rl_service.tracking.ui import serve

    return serve(_tracking(arguments), arguments.port)


def _tracking(arguments: argparse.Namespace) -> Any:
    from rl_service.store.layout import output_location
    from rl_service.tracking.store import Tracking

    return Tracking.resolve(arguments.tracking_uri, output_location(arguments.output))


def _experiments(arguments: argparse.Namespace, check: bool = True) -> Any:
    from rl_service.store.layout import output_location
    from rl_service.store.names import load_for

    return load_for(output_location(arguments.output), arguments.specs, _options(arguments, check))


def _options(arguments: argparse.Namespace, check: bool) -> Any:
    from rl_service.spec.load import Options

    return Options(arguments.profile, tuple(arguments.set), tuple(arguments.variant), arguments.smoke, check)


def _positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number")
    return int(text)


def _step(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _bounds(text: str) -> tuple[str, tuple[float, float]]:
    env, _, numbers = text.rpartition("=")
    with suppress(ValueError):
        zero, one = map(float, numbers.split(","))
        if env and zero != one and math.isfinite(one - zero):
            return env, (zero, one)
    raise argparse.ArgumentTypeError(f"'{text}' should be an env and two different numbers, as in CartPole-v1=22,500")


def _add_run_options(command: argparse.ArgumentParser, takes_skill: bool = True) -> None:
    add = command.add_argument
    add("run", metavar="RUN", help="an MLflow run id, a unique prefix of one, or a trial's folder")
    add("--step", type=_step, metavar="N", help="a snapshot's env steps, best, best:METRIC or lowest:METRIC")
    if takes_skill:
        add("--skill", type=_whole, metavar="N", help="fix the skill of a run with the diayn or metra reward")
        add("--goal", type=float, nargs="+", metavar="X", help="steer a run with the metra reward to this position")


def _add_evaluate_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--episodes", type=_positive, metavar="N", help="default: the trial's evaluation.episodes")
    add("--seed", type=_whole, default=0, metavar="N", help="of the envs and of sampled actions (default: 0)")
    add_mode = command.add_mutually_exclusive_group().add_argument
    add_mode("--explore", action="store_const", const=True, help="sample actions (default: as the trial evaluated)")
    add_mode("--greedy", action="store_const", const=False, dest="explore", help="take the best action")
    add("--video", metavar="FILE", help="film one more episode, as .mp4 or .gif")
    add("--save-states", metavar="FILE", help="write every observation, as .npy or .csv")


def _add_spec_options(command: argparse.ArgumentParser, count: str = "+", takes_runs: bool = False) -> None:
    add = command.add_argument
    meaning = "a YAML file, or the name of a tuned example" + ", or a run's id or folder" * takes_runs
    add("specs", nargs=count, metavar="SPEC_OR_RUN" if takes_runs else "SPEC", help=meaning)
    add("--profile", metavar="NAME", help="apply one of the spec's profiles")
    add("--set", action="append", default=[], metavar="a.b=VALUE", help="change a setting; repeatable")
    add("--variant", action="append", default=[], metavar="NAME", help="only this variant; repeatable")
    add("--smoke", action="store_true", help="every variant for one seed and a few updates, kept apart")


def _add_cluster_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--address", help="a Ray cluster (default: $RAY_ADDRESS, else an embedded Ray)")
    command.add_argument("--num-cpus", type=_positive, metavar="N", help="the size of the embedded Ray")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rl-service", description="Train agents with little or no task reward, from a YAML spec."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], int], summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(run_command=run)
        sub.add_argument("--output", metavar="DIR", help="a path or URI (default: $RL_SERVICE_OUTPUT, else rl_results)")
        sub.add_argument("--tracking-uri", metavar="URI", help="default: $MLFLOW_TRACKING_URI, else DIR/mlflow.db")
        return sub

    tune = command("tune", _tune, "run or resume some specs, and report on them; with none, list the tuned examples")
    _add_spec_options(tune, "*")
    _add_cluster_options(tune)
    tune.add_argument("--fresh", action="store_true", help="ignore earlier results; nothing is deleted")
    tune.add_argument("--debug", action="store_true", help="run one trial in this process, so that breakpoints work")

    validate = command("validate", _validate, "check specs, and print the trials and resources they need")
    _add_spec_options(validate, "*")
    _add_cluster_options(validate)
    validate.add_argument("--schema", action="store_true", help="print a JSON Schema of specs, for a YAML editor")

    report = command("report", _report, "write the figures, tables and verdicts of some specs' trials")
    _add_spec_options(report)
    report.add_argument("--check", action="store_true", help="exit with 1 if a claim fails or has no data")

    compare = command("compare", _compare, "write one figure and one table across specs or runs")
    _add_spec_options(compare, takes_runs=True)
    compare.add_argument("--metric", metavar="NAME", help="default: the first spec's main metric")
    scale = "the values that count as the scores 0 and 1 in an env (default: the worst and best seed); repeatable"
    compare.add_argument("--bounds", action="append", default=[], type=_bounds, metavar="ENV=LOW,HIGH", help=scale)

    status = command("status", _status, "list the specs and trials in the output")
    clean = command("clean", _clean, "delete superseded and smoke trials, after showing which")
    for each in (status, clean):
        each.add_argument("specs", nargs="*", metavar="SPEC", help="only the trials of this spec (default: all)")
    clean.add_argument("--yes", "-y", action="store_true", help="do not ask")

    evaluate = command("evaluate", _evaluate, "play a trained policy on fresh episodes")
    _add_run_options(evaluate)
    _add_evaluate_options(evaluate)

    export = command("export", _export, "write a trained policy as ONNX")
    _add_run_options(export)
    export.add_argument("file", metavar="FILE", help="ends in .onnx")

    imitate = command("imitate", _imitate, "find the skill of a DIAYN run that is most like an expert")
    _add_run_options(imitate, takes_skill=False)
    imitate.add_argument("states", metavar="STATES", help="the expert's observations, as .npy or CSV")
    imitate.add_argument("--seed", type=_whole, default=0, metavar="N", help="of the skills' episodes (default: 0)")
    imitate.add_argument(
        "--video", metavar="FILE", help="of the chosen skill, as .mp4 or .gif (default: in DIR/reports)"
    )

    convert = command("convert", _convert, "print a spec made from a tuned example in RLlib's old YAML")
    convert.add_argument("file", metavar="FILE", help="with `run`, `env`, `stop` and `config`")

    ui = command("ui", _ui, "serve the MLflow dashboard on loopback")
    ui.add_argument("--port", type=_positive, default=5000, help="default: 5000")
    return parser


def _start_quickly() -> None:
    """Only for a process that is ours alone."""
    # Most of what a command allocates is modules, which live for ever. Searching them takes a quarter of its time.
    gc.set_threshold(200_000)
    # RLlib would spend seconds in each process on importing these, wherever they are installed.
    os.environ.update(RLLIB_TEST_NO_JAX_IMPORT="1", RLLIB_TEST_NO_TF_IMPORT="1")


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        _start_quickly()
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name or a ± that the terminal's encoding lacks must not cost the summary.
        sys.stdout.reconfigure(errors="replace")
    try:
        return arguments.run_command(arguments)
    except InputError as error:
        print(redact(f"rl-service: {error}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
