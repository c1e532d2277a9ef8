"""The statistical significance of a tuning result, and its description."""

from dataclasses import dataclass

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.evaluation.statistics import ALPHA, TIE_TOLERANCE, compute_margin, compute_paired_p
from docmcp_lab.evaluation.tuning.folds import sum_by_group

# A smaller difference is not worth collecting labels for.
MIN_DETECTABLE_GAIN = 0.01
# For 80% power, the true gain must be this multiple of the 95% interval's half-width.
_POWER_FACTOR = 1.43


@dataclass(frozen=True)
class Gain:
    """A mean difference and the half-width of its 95% interval. Queries about one page are one sample."""

    mean: float
    margin: float
    p_value: float
    query_count: int

    @classmethod
    def from_differences(cls, differences: Array, groups: Array) -> Gain:
        sums = sum_by_group(differences, groups)
        margin = float(compute_margin(sums)) * len(sums) / len(differences)
        return cls(float(differences.mean()), margin, float(compute_paired_p(sums)), len(differences))

    @property
    def significant(self) -> bool:
        return self.mean > 0 and self.p_value < ALPHA

    @property
    def more_labels(self) -> int:
        """About how many more labelled queries would confirm a gain of this size."""
        needed = self.query_count * (_POWER_FACTOR * self.margin / max(self.mean, MIN_DETECTABLE_GAIN)) ** 2
        return int(float(f"{max(needed - self.query_count, self.query_count / 2, 20):.1g}"))

    def __str__(self) -> str:
        low, high = self.mean - self.margin, self.mean + self.margin
        return f"{self.mean:+.3f} (95% interval {low:+.3f} to {high:+.3f})"


@dataclass(frozen=True)
class Verdict:
    """`held_out` is the cross-validated gain. `best_trial` is the best trial's, which has selection bias."""

    baseline: str
    changed: bool
    too_slow: bool
    copied: bool
    held_out: Gain
    best_trial: Gain

    @property
    def significant(self) -> bool:
        return self.changed and self.held_out.significant

    @property
    def more_labels(self) -> int | None:
        """0 when the matter is settled, None when more labels of the same kind would not settle it."""
        if self.significant or self.too_slow:
            return 0
        if self.changed:
            return self.held_out.more_labels
        return None if self.copied or self.best_trial.mean < TIE_TOLERANCE else self.best_trial.more_labels

    def __str__(self) -> str:
        held_out = (
            f"On queries that the choice never saw, it differs from {self.baseline} by {self.held_out}."
        )
        if self.too_slow:
            return f"The best pipeline within the latency budget, which {self.baseline} exceeds. {held_out}"
        if self.significant:
            return f"The tuned pipeline is better than {self.baseline}. {held_out}"
        if self.changed:
            comparison = (
                "probably better than" if self.held_out.mean > TIE_TOLERANCE else "perhaps no better than"
            )
            return (
                f"The tuned pipeline is {comparison} {self.baseline}; the labels cannot prove a gain. "
                f"{held_out} About {self.more_labels:,} more labelled queries would settle it."
            )
        keep, lead = f"Keep {self.baseline}.", f"The best trial leads by {self.best_trial.mean:.3f}"
        if self.best_trial.mean < TIE_TOLERANCE:
            return f"{keep} No trial scored higher on these {self.best_trial.query_count:,} queries."
        if self.copied:
            return f"{keep} {lead}, which copied questions cannot confirm. Label questions that people asked."
        return (
            f"{keep} {lead}, which may be luck on {self.best_trial.query_count:,} queries. "
            f"About {self.more_labels:,} more labelled queries would show whether such a lead is real."
        )
