"""Whether the results bear out each of a spec's claims."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from rl_service.report import text
from rl_service.report.results import Arm, NoData, Results
from rl_service.report.statistics import Estimate, combine
from rl_service.spec.model import Claim

# More than in the tables, since a bound may be close to the value.
_DIGITS = 6


@dataclass(frozen=True)
class Verdict:
    statement: str
    outcome: Literal["holds", "fails", "no data"]
    evidence: str
    """The figures that it rests on, or why there are none."""
    mean: float = math.nan
    difference: Estimate | None = None
    """From the other variant's scaled mean, if the claim names one."""


def judge_claims(results: Results) -> list[Verdict]:
    """Leaves out claims about variants that `--variant` left out."""
    claims = results.experiment.overview.claims
    return [_judge(claim, results) for claim in claims if set(_variants_in(claim)) <= results.variants.keys()]


def _variants_in(claim: Claim) -> list[str]:
    return [name for name in (claim.variant, claim.above, claim.below) if isinstance(name, str)]


def _judge(claim: Claim, results: Results) -> Verdict:
    variant = claim.variant or next(iter(results.variants))
    statement = _state(claim, variant)
    try:
        for metric in claim.metrics:
            results.require(metric)
        arm = _pick_arm(claim, results.variants[variant], is_subject=True)
        own = _measure(claim, arm, claim.metric)
        names = [bound for bound in (claim.above, claim.below) if isinstance(bound, str)]
        other_arms = {name: _pick_arm(claim, results.variants[name], is_subject=False) for name in names}
        others = {name: _measure(claim, each, claim.other_metric or claim.metric) for name, each in other_arms.items()}
    except NoData as reason:
        return Verdict(statement, "no data", str(reason))

    def limit(bound: float | str | None, default: float) -> float:
        return claim.times * others[bound].mean if isinstance(bound, str) else default if bound is None else bound

    low, high = limit(claim.above, -math.inf), limit(claim.below, math.inf)
    evidence = [f"mean {text.number(own.mean, _DIGITS)}"]
    if reported := arm.episodes_with(claim.metric, claim.by_env_steps):
        evidence.append(f"reported by {reported}")
    if claim.seeds == "mean":
        holds = low <= own.mean <= high
    else:
        values = arm.values(claim.metric, claim.by_env_steps).values()
        passing = sum(low <= value <= high for value in values)
        holds = passing >= (len(values) if claim.seeds == "all" else int(claim.seeds))
        evidence.append(f"true of {passing} of {len(values)} seeds")
    difference = None
    for name, other in others.items():
        difference = combine([(1, own), (-claim.times, other)])
        welch = "" if math.isnan(difference.stderr) else f", 95% Welch interval {text.interval(difference.interval)}"
        evidence.append(f"{_scaled(claim, name)} is {text.number(claim.times * other.mean, _DIGITS)}")
        evidence.append(f"difference {text.number(difference.mean)}{welch}")
        if claim.beyond_noise:
            if math.isnan(difference.stderr):
                return Verdict(statement, "no data", "the noise cannot be told from fewer than two seeds")
            least, most = difference.interval
            holds &= (name != claim.above or least > 0) and (name != claim.below or most < 0)
    return Verdict(statement, "holds" if holds else "fails", "; ".join(evidence), own.mean, difference)


def _measure(claim: Claim, arm: Arm, metric: str) -> Estimate:
    """A claim is about all of an arm's seeds, so the survivors alone cannot settle it."""
    if len(arm.finished) < len(arm.results):
        raise NoData(f"{len(arm.finished)} of the {len(arm.results)} seeds of {arm.name} have finished")
    estimate = arm.estimate(metric, claim.by_env_steps)
    if estimate is None or len(arm.values(metric, claim.by_env_steps)) < len(arm.results):
        is_early = claim.by_env_steps and any(claim.by_env_steps < result.env_steps for result in arm.finished)
        when = f"in its last round up to step {claim.by_env_steps:,}" if is_early else "at its end"
        advice = ". If the claim is newer than the trials, run them with --fresh" if is_early else ""
        raise NoData(f"not every seed of {arm.name} measured '{metric}' {when}{advice}")
    return estimate


def _pick_arm(claim: Claim, arms: list[Arm], is_subject: bool) -> Arm:
    """The variant that is compared with need only match `where` in the settings that its own grid varies."""
    where = {path: value for path, value in claim.where.items() if is_subject or path in arms[0].trial.point}
    matches = [arm for arm in arms if all(_setting(arm, path) == value for path, value in where.items())]
    if len(matches) != 1:
        choices = "; ".join(_point(arm.trial.point) for arm in (matches or arms)[:12]) or "none, as it has no grid"
        raise NoData(f"`where` must pick one grid point of {arms[0].trial.variant}. Choose from: {choices}.")
    return matches[0]


def _setting(arm: Arm, path: str) -> Any:
    if path in arm.trial.point:
        return arm.trial.point[path]
    value: Any = arm.trial.settings.as_data()
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _point(point: dict[str, Any]) -> str:
    return ", ".join(f"{path}: {value}" for path, value in point.items())


def _scaled(claim: Claim, variant: str) -> str:
    other = f"{variant}'s {claim.other_metric}" if claim.other_metric else variant
    return other if claim.times == 1 else f"{claim.times:g} x {other}"


def _state(claim: Claim, variant: str) -> str:
    bounds = [
        f"{sign} {_scaled(claim, bound) if isinstance(bound, str) else text.number(bound, 12)}"
        for sign, bound in ((">=", claim.above), ("<=", claim.below))
        if bound is not None
    ]
    subject = f"{variant} ({_point(claim.where)})" if claim.where else variant
    when = f" by step {claim.by_env_steps:,}" if claim.by_env_steps else ""
    seeds = "" if claim.seeds == "mean" else f" in {claim.seeds} seeds"
    noise = ", beyond the noise" if claim.beyond_noise else ""
    return f"{subject}: {claim.metric} {' and '.join(bounds)}{when}{seeds}{noise}"
