"""Shows each trial's steps, speed, time left and key metric: a live table on a terminal, else plain lines."""

import time
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from rl_service.launch.job import Job

_PLAIN_LINE_INTERVAL_S = 15.0


@dataclass
class _Line:
    job: Job
    env_steps: int = 0
    share_done: float = 0.0
    latest: dict[str, float] = field(default_factory=dict)
    first: tuple[float, float] | None = None
    printed: float = field(default_factory=time.monotonic)

    def cells(self) -> list[str]:
        cells = [
            self.job.label,
            f"{self.env_steps:,} steps ({self.share_done:.0%})",
            "",
            "",
            key_figure(self.job, self.latest),
        ]
        if "perf/env_steps_per_s" in self.latest:
            cells[2] = f"{self.latest['perf/env_steps_per_s']:,.0f}/s"
        if self.first and self.share_done > self.first[1]:
            pace = (time.monotonic() - self.first[0]) / (self.share_done - self.first[1])
            cells[3] = f"ETA {timedelta(seconds=round(max(0, 1 - self.share_done) * pace))}"
        return cells


def key_figure(job: Job, latest: dict[str, float]) -> str:
    """The metric of the spec's first claim, or else the task's return."""
    claimed = job.experiment.overview.claimed_metrics
    names = [*claimed, *(name.replace("eval/", "episode/") for name in claimed)]
    name = next((n for n in [*names, "eval/task_return", "episode/task_return"] if n in latest), None)
    return f"{name} {latest[name]:.4g}" if name else ""


class Progress:
    def __init__(self, total: int) -> None:
        self.total, self.ended, self.is_stopping = total, 0, False
        self.lines: dict[str, _Line] = {}
        self.console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.live = Live(self._table(), console=self.console, auto_refresh=False, transient=True)

    def __enter__(self) -> Progress:
        if self.console.is_terminal:
            self.live.start(refresh=True)
        return self

    def __exit__(self, *exception: Any) -> None:
        self.live.stop()

    def say(self, text: str) -> None:
        self.console.print(text)

    def update(self, job: Job, env_steps: int, share_done: float, latest: dict[str, float]) -> None:
        line = self.lines.setdefault(str(job.folder.root), _Line(job))
        line.env_steps, line.share_done, line.latest = env_steps, share_done, latest
        line.first = line.first or (time.monotonic(), share_done)
        if self.console.is_terminal:
            self.live.update(self._table(), refresh=True)
        elif time.monotonic() > line.printed + _PLAIN_LINE_INTERVAL_S:
            line.printed = time.monotonic()
            self.say("  ".join(filter(None, line.cells())))

    def retry(self, job: Job, step: int, cause: str) -> None:
        """Its pace is measured anew, since it may wait for long and then go back to a checkpoint."""
        if line := self.lines.get(str(job.folder.root)):
            line.first = None
        self.say(f"{job.label} tries again from step {step:,}, after: {cause:.200}")

    def stopping(self) -> None:
        """Said at once, because `ray job stop` or Kubernetes may not wait for the summary."""
        if not self.is_stopping:
            self.is_stopping = True
            self.say("Stopping, with a checkpoint of each trial. To resume, run the same command without --fresh.")

    def end(self, job: Job, state: str, error: str = "") -> None:
        line = self.lines.pop(str(job.folder.root), _Line(job))
        self.ended += 1
        outcome = (
            f"failed: {error}" if error else f"{state} at {line.env_steps:,} steps  {key_figure(job, line.latest)}"
        )
        self.say(f"[{self.ended}/{self.total}] {job.label} {outcome}".rstrip())
        if self.console.is_terminal:
            self.live.update(self._table(), refresh=True)

    def _table(self) -> Table:
        waiting = self.total - self.ended - len(self.lines)
        table = Table.grid(padding=(0, 2))
        for line in list(self.lines.values())[: max(1, self.console.height - 3)]:
            table.add_row(*map(Text, line.cells()))
        table.add_row(Text(f"{len(self.lines)} running, {waiting} waiting", style="dim"))
        return table
