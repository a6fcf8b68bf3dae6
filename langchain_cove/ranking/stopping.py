"""Stopping rules: estimates a ranker's noise, and from it the number of samples that a block needs."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from langchain_cove.aggregation.arrays import FloatArray
from langchain_cove.aggregation.bradley_terry import BIAS_DEGREE
from langchain_cove.ranking.votes import Sample, build_rank_matrix, compute_margins, find_irrelevant_items

PAIR_SIZE = 2  # an ordering and its reversal
_BALANCED_SET_SIZE = 4  # two opposite rotations and their reversals: the minimum that cancels a nonlinear bias
_REFERENCE_SHUFFLES = 20  # the sample count in Tang et al. (2023), whose accuracy is the target
_RANK_TOLERANCE = 0.014  # the allowed extra standard error of a rank, as a fraction of the list length
_MIN_PERMUTATIONS = 1000  # two identical replies suffice only if they have at most a 1 in 1000 chance of agreeing
_MIDDLE_BIAS_Z_SCORE = 2.6
_MAX_NOISE_RATIO = 2.0


def count_initial_samples(size: int, top_k: int | None) -> int:
    """Return the minimum number of samples after which a block of `size` items can stop."""
    is_pair_enough = math.perm(size, min(size, top_k or size)) >= _MIN_PERMUTATIONS
    return min(math.factorial(size), PAIR_SIZE if is_pair_enough else _BALANCED_SET_SIZE)


def count_required_samples(votes: Sequence[Sample], top_k: int | None, max_samples: int) -> int:
    """Return the number of balanced samples that a block's first `top_k` ranks need, up to `max_samples`.

    Balanced orderings cancel position bias, but only more samples reduce noise. Position bias is therefore removed from
    `votes` by regression. The count is chosen so that the remaining standard error matches that of
    `_REFERENCE_SHUFFLES` random shuffles, which includes both bias and noise. This follows Stein's two-stage procedure.
    """
    if len(votes) < PAIR_SIZE:
        return min(max_samples, len(votes) + PAIR_SIZE)
    block = sorted(votes[0].shown)
    size, vote_count = len(block), len(votes)
    ranks = build_rank_matrix(block, votes)
    contenders = _find_contenders(block, votes, ranks, top_k or size)
    if not contenders.any():
        return vote_count
    positions = np.argsort([vote.shown for vote in votes])
    is_unanimous = not np.ptp(ranks[:, contenders], axis=0).any()
    has_middle_bias = _has_middle_bias(ranks[0], positions[0])
    min_votes = _BALANCED_SET_SIZE if has_middle_bias else count_initial_samples(size, int(contenders.sum()))
    if is_unanimous and vote_count >= min_votes:
        return vote_count
    # The typical distance between adjacent mean ranks, which is 1 if all votes agree.
    spacing = ranks.mean(axis=0).std() / np.arange(size).std()
    if not spacing:
        return max_samples

    residuals = _compute_residuals(ranks[:, contenders], positions[:, contenders] / size)
    variance = np.square(residuals).sum(axis=0).mean() / (vote_count - 1)
    reference_variance = ranks[:, contenders].var(axis=0, ddof=1).mean() / _REFERENCE_SHUFFLES
    required = math.ceil(variance / (reference_variance + (spacing * _RANK_TOLERANCE * size) ** 2))
    if vote_count < _BALANCED_SET_SIZE:  # too few votes to distinguish a nonlinear bias from noise
        required = _BALANCED_SET_SIZE if required <= _BALANCED_SET_SIZE else 2 * _BALANCED_SET_SIZE
    elif required <= vote_count < 2 * _BALANCED_SET_SIZE and is_first_rank_tied(votes):
        required = 2 * _BALANCED_SET_SIZE
    rounded_up = _BALANCED_SET_SIZE * math.ceil(required / _BALANCED_SET_SIZE)
    return min(max_samples, rounded_up) if required > vote_count else vote_count


def is_first_rank_tied(votes: Sequence[Sample]) -> bool:
    """Return whether `votes` have no Condorcet winner: no item has a majority over every other item."""
    block = votes[0].shown
    return bool((compute_margins(block, votes) > 0).sum(axis=1).max() < len(block) - 1)


def estimate_noise_ratio(votes_by_block: Sequence[Sequence[Sample]], top_k: int | None) -> float | None:
    """Return the ratio of within-item to between-item rank deviation, or None if no block has two votes.

    If `top_k` is set, only items that reached the upper half of their block count.
    """
    if not (repeated := [votes for votes in votes_by_block if len(votes) >= PAIR_SIZE and len(votes[0].shown) > 1]):
        return None
    variances = []
    for votes in repeated:
        block = votes[0].shown
        ranks = build_rank_matrix(block, votes)
        contenders = _find_contenders(block, votes, ranks, len(block) / (2 if top_k else 1))
        variances += list(ranks.var(axis=0, ddof=1)[contenders] / np.arange(len(block)).var())
    unexplained = float(np.mean(variances)) if variances else 0.0
    return min(_MAX_NOISE_RATIO, math.sqrt(unexplained / (1 - unexplained))) if unexplained < 1 else _MAX_NOISE_RATIO


def _find_contenders(block: list[int], votes: Sequence[Sample], ranks: FloatArray, cutoff: float) -> NDArray[np.bool_]:
    """Return a mask of the items that some vote ranks within `cutoff` and that are not known to be irrelevant."""
    return np.asarray((ranks.min(axis=0) - ranks.min() < cutoff) & ~np.isin(block, list(find_irrelevant_items(votes))))


def _compute_residuals(ranks: FloatArray, positions: FloatArray) -> FloatArray:
    """Subtract each item's mean rank, and a polynomial fitted to the prompt `positions`, from `ranks`."""
    powers = positions[..., None] ** np.arange(1, min(BIAS_DEGREE, ranks.shape[1] // 4) + 1)
    basis = (powers - powers.mean(axis=0)).reshape(ranks.size, powers.shape[-1])
    deviations = (ranks - ranks.mean(axis=0)).ravel()
    return np.reshape(deviations - basis @ np.linalg.lstsq(basis, deviations)[0], ranks.shape)


def _has_middle_bias(ranks: FloatArray, positions: NDArray[np.intp]) -> bool:
    """Return whether one vote's `ranks` correlate with the distance of `positions` from the middle of the prompt.

    A reversal preserves that distance, so this bias alone can make two replies agree.
    """
    distances = np.abs(positions - (len(ranks) - 1) / 2)
    covariance = np.cov(distances, ranks, bias=True)[0, 1]
    return bool(abs(covariance) * math.sqrt(len(ranks) - 1) > _MIDDLE_BIAS_Z_SCORE * distances.std() * ranks.std())
