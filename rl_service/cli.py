"""The `rl-service` command: arguments in, calls out. Each command imports only what it needs."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any

from rl_service.credentials import redact
from rl_service.errors import InputError


def _tune(arguments: argparse.Namespace) -> int:
    experiments = _experiments(arguments)
    from rl_service.api import tune_experiments
    from rl_service.launch.launcher import Destination

    destination = Destination(arguments.output, arguments.tracking_uri, arguments.address, arguments.num_cpus)
    return tune_experiments(experiments, destination, arguments.fresh)


def _report(arguments: argparse.Namespace) -> int:
    from rl_service.api import report_experiments
    from rl_service.store.output import output_location
    from rl_service.tracking.store import Tracking

    tracking = Tracking.resolve(arguments.tracking_uri, output_location(arguments.output))
    return report_experiments(_experiments(arguments, check=False), tracking, arguments.check)


def _evaluate(arguments: argparse.Namespace) -> int:
    from rl_service.api import evaluate
    from rl_service.report.tables import cut_short_note, episodes_table

    names = ("step", "episodes", "explore", "seed", "video", "save_states", "skill", "output")
    episodes = evaluate(arguments.run, **{name: getattr(arguments, name) for name in names})
    print(episodes_table(episodes).as_text())
    if count := episodes.attrs["cut_short"]:
        print(cut_short_note(f"{count} of the episodes"))
    for file in filter(None, (arguments.video, arguments.save_states)):
        print(f"Wrote {file}")
    return 0


def _export(arguments: argparse.Namespace) -> int:
    from rl_service.api import export

    lines = export(arguments.run, arguments.file, arguments.step, skill=arguments.skill, output=arguments.output)
    print(f"Wrote {arguments.file}", *lines, sep="\n  ")
    return 0


def _imitate(arguments: argparse.Namespace) -> int:
    from rl_service.api import imitate
    from rl_service.report.tables import skills_text

    names = ("run", "states", "step", "seed", "video", "output")
    ranking = imitate(**{name: getattr(arguments, name) for name in names})
    print(skills_text(ranking))
    print(f"Wrote {ranking.attrs['video']}" if ranking.attrs["video"] else "The env cannot be drawn here, so no video.")
    return 0


def _validate(arguments: argparse.Namespace) -> int:
    from rl_service.launch.plan import validate
    from rl_service.store.output import output_location

    on_cluster = bool(arguments.address or os.environ.get("RAY_ADDRESS"))
    validate(_experiments(arguments), output_location(arguments.output), arguments.num_cpus, on_cluster)
    return 0


def _ui(arguments: argparse.Namespace) -> int:
    from rl_service.store.output import output_location
    from rl_service.tracking.store import Tracking
    from rl_service.tracking.ui import serve

    return serve(Tracking.resolve(arguments.tracking_uri, output_location(arguments.output)), arguments.port)


def _experiments(arguments: argparse.Namespace, check: bool = True) -> Any:
    from rl_service.spec.load import Options
    from rl_service.store.names import load_for
    from rl_service.store.output import output_location

    options = Options(arguments.profile, arguments.set, arguments.variant, arguments.smoke, check)
    return load_for(output_location(arguments.output), arguments.specs, options)


def _positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number")
    return int(text)


def _add_run_options(command: argparse.ArgumentParser, takes_skill: bool = True) -> None:
    add = command.add_argument
    add("run", metavar="RUN", help="an MLflow run id, a unique prefix of one, or a trial's folder")
    add("--step", type=_whole, metavar="N", help="the env steps of an earlier snapshot (default: the latest)")
    if takes_skill:
        add("--skill", type=_whole, metavar="N", help="fix the skill of a run with the diayn reward")


def _add_evaluate_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--episodes", type=_positive, metavar="N", help="default: the trial's evaluation.episodes")
    add("--seed", type=_whole, default=0, metavar="N", help="of the envs and of sampled actions (default: 0)")
    add_mode = command.add_mutually_exclusive_group().add_argument
    add_mode("--explore", action="store_const", const=True, help="sample actions (default: as the trial evaluated)")
    add_mode("--greedy", action="store_const", const=False, dest="explore", help="take the best action")
    add("--video", metavar="FILE", help="film one more episode, as .mp4 or .gif")
    add("--save-states", metavar="FILE", help="write every observation, as .npy or .csv")


def _add_spec_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("specs", nargs="+", metavar="SPEC", help="a YAML file, or the name of a tuned example")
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

    tune = command("tune", _tune, "run or resume the trials of some specs, then report on them")
    _add_spec_options(tune)
    _add_cluster_options(tune)
    tune.add_argument("--fresh", action="store_true", help="ignore earlier results; nothing is deleted")

    validate = command("validate", _validate, "check specs, and print the trials and resources they need")
    _add_spec_options(validate)
    _add_cluster_options(validate)

    report = command("report", _report, "write the figures, tables and verdicts of some specs' trials")
    _add_spec_options(report)
    report.add_argument("--check", action="store_true", help="exit with 1 if a claim fails or has no data")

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

    ui = command("ui", _ui, "serve the MLflow dashboard on loopback")
    ui.add_argument("--port", type=_positive, default=5000, help="default: 5000")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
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
