"""The lines that say how far each trial is."""

from types import SimpleNamespace

from rl_service.launch import progress
from tests.test_warm_start import job_of, spec_of


def test_the_time_left_does_not_count_the_wait_before_a_retry(tmp_path, monkeypatch):
    job, _ = job_of(tmp_path, spec_of("ppo", {"task": {}}))
    clock, shown = SimpleNamespace(), progress.Progress(1)
    monkeypatch.setattr(progress, "time", clock)

    def reach(seconds, share):
        clock.monotonic = lambda: seconds
        shown.update(job, 0, share, {})
        [line] = shown.lines.values()
        return line.cells()[3]

    reach(0, 0.1)
    assert reach(10, 0.2) == "ETA 0:01:20"
    shown.retry(job, 0, "its node was lost")
    reach(3600, 0.2)
    assert reach(3610, 0.3) == "ETA 0:01:10"
