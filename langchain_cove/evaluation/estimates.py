"""Ratios with 95% confidence intervals."""

from math import sqrt
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

_RESAMPLE_COUNT, _RESAMPLES_PER_BATCH = 2000, 50
_TAIL_PROBABILITY = 0.025
_Z_SCORE = NormalDist().inv_cdf(1 - _TAIL_PROBABILITY)


class Estimate(BaseModel):
    """A point estimate and the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float

    @classmethod
    def from_ratio(cls, values: ArrayLike, totals: ArrayLike) -> Self | None:
        """Estimate sum(values) / sum(totals) with a seeded percentile bootstrap, or return None if `totals` is 0."""
        values, totals = np.asarray(values, dtype=float), np.asarray(totals, dtype=float)
        if not totals.sum():
            return None
        rng, ratios = np.random.default_rng(0), []
        for _ in range(_RESAMPLE_COUNT // _RESAMPLES_PER_BATCH):
            # Resample whole rows, because the sentences of one answer are not independent.
            rows = rng.integers(len(values), size=(_RESAMPLES_PER_BATCH, len(values)))
            numerators, denominators = values[rows].sum(axis=1), totals[rows].sum(axis=1)
            ratios.append(numerators[denominators > 0] / denominators[denominators > 0])
        low, high = np.quantile(np.concatenate(ratios), [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY])
        return cls(value=values.sum() / totals.sum(), low=low, high=high)

    @classmethod
    def from_counts(cls, hits: ArrayLike, totals: ArrayLike) -> Self | None:
        """Estimate a proportion. At 0 or 1 the bootstrap interval has no width, so the binomial bound is used."""
        estimate = cls.from_ratio(hits, totals)
        if estimate is None or 0 < estimate.value < 1:
            return estimate
        bound = _TAIL_PROBABILITY ** (1 / int(np.count_nonzero(totals)))
        return cls(value=1, low=bound, high=1) if estimate.value else cls(value=0, low=0, high=1 - bound)

    @classmethod
    def from_proportion(cls, hit_count: int, row_count: int) -> Self | None:
        """Estimate a proportion of independent rows in O(1), by the Wilson interval with continuity correction."""
        if not row_count:
            return None
        low, high = _compute_wilson_low(hit_count, row_count), 1 - _compute_wilson_low(row_count - hit_count, row_count)
        return cls(value=hit_count / row_count, low=low, high=high)

    @classmethod
    def from_paired_counts(cls, gained_count: int, lost_count: int, pair_count: int) -> Self | None:
        """Estimate the change of a proportion from the discordant pairs, in O(1).

        The interval is Bonett and Price's adjusted Wald interval, which adds one pair to each discordant count.
        """
        if not pair_count:
            return None
        gained, lost = (gained_count + 1) / (pair_count + 2), (lost_count + 1) / (pair_count + 2)
        margin = _Z_SCORE * sqrt((gained + lost - (gained - lost) ** 2) / (pair_count + 2))
        low, high = max(-1, gained - lost - margin), min(1, gained - lost + margin)
        return cls(value=(gained_count - lost_count) / pair_count, low=low, high=high)

    def __format__(self, spec: str) -> str:
        spec = spec or ".2f"
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"

    def __str__(self) -> str:
        return format(self)


def _compute_wilson_low(hit_count: int, row_count: int) -> float:
    if not hit_count:
        return 0
    corrected_count = hit_count - 0.5
    margin = _Z_SCORE * sqrt(corrected_count * (1 - corrected_count / row_count) + _Z_SCORE**2 / 4)
    return (corrected_count + _Z_SCORE**2 / 2 - margin) / (row_count + _Z_SCORE**2)


def format_estimate(estimate: Estimate | None, digits: int = 2) -> str:
    return f"{estimate:.{digits}f}" if estimate else "n/a"
