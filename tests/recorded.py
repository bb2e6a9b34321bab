"""Trial folders for the tests of reports and policies: filled with chosen numbers, or by brief real training."""

from rl_service.report.results import read_results
from rl_service.spec.load import Options, load_experiments
from rl_service.store.location import Location
from rl_service.store.output import trial_folders
from rl_service.trial.training import Training
from tests.helpers import write_spec

METRIC = "eval/task_return"
BASE = {"env": {"id": "CartPole-v1"}, "algorithm": {"name": "ppo"}, "stop": {"env_steps": 100}}


class Recorded:
    """A spec in `folder`, with its output where a command that runs there looks for it."""

    def __init__(self, folder, name="spec", **spec):
        self.spec = write_spec(folder, BASE | spec, name)
        self.output = Location.of(folder / "rl_results")
        [self.experiment] = load_experiments([self.spec], Options(check=False))
        self.trials = {trial.name: (trial, home) for trial, home in trial_folders(self.output, self.experiment)}

    def log(self, name, rows, state="finished", error=""):
        """`rows` maps env steps to a value of METRIC, or to a dict of metrics."""
        trial, folder = self.trials[name]
        folder.create(trial)
        named = {step: row if isinstance(row, dict) else {METRIC: row} for step, row in rows.items()}
        folder.write_rows([{"env_steps": step, "time": 0.0} | row for step, row in named.items()])
        folder.set_state(trial, state, max(rows, default=0), error)
        return folder

    def finals(self, arm, values):
        for seed, value in enumerate(values):
            self.log(f"{arm}/seed={seed}", {50: 0.0, 100: value})
        return self

    def results(self):
        return read_results(self.output, self.experiment)


def train(folder, smoke=True, **spec):
    """Runs the spec's first trial in this process, and returns its folder. Needs the `ray_cluster` fixture."""
    [experiment] = load_experiments([write_spec(folder, BASE | spec)], Options(smoke=smoke))
    trial, home = trial_folders(Location.of(folder / "rl_results"), experiment)[0]
    if not home.exists():
        home.create(trial)
    training = Training(trial, home)
    try:
        training.restore()
        assert training.train_for(600)
    finally:
        training.close()
    return home
