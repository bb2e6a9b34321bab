"""The `rl-service` command: arguments in, calls out. Each command imports only what it needs."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any

from rl_service.errors import InputError


def _tune(arguments: argparse.Namespace) -> int:
    from rl_service.launch.launcher import Destination, launch

    destination = Destination(arguments.output, arguments.tracking_uri, arguments.address, arguments.num_cpus)
    return launch(_experiments(arguments), destination, arguments.fresh)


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

    serve(Tracking.resolve(arguments.tracking_uri, output_location(arguments.output)), arguments.port)


def _experiments(arguments: argparse.Namespace, check: bool = True) -> Any:
    from rl_service.spec.load import Options, load_experiments

    options = Options(arguments.profile, arguments.set, arguments.variant, arguments.smoke, check)
    return load_experiments(arguments.specs, options)


def _positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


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

    tune = command("tune", _tune, "run or resume the trials of some specs")
    _add_spec_options(tune)
    _add_cluster_options(tune)
    tune.add_argument("--fresh", action="store_true", help="ignore earlier results; nothing is deleted")

    validate = command("validate", _validate, "check specs, and print the trials and resources they need")
    _add_spec_options(validate)
    _add_cluster_options(validate)

    ui = command("ui", _ui, "serve the MLflow dashboard on loopback")
    ui.add_argument("--port", type=_positive, default=5000, help="default: 5000")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        return arguments.run_command(arguments)
    except InputError as error:
        print(f"rl-service: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
