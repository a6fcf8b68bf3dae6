"""Bradley-Terry strengths from rankings of subsets, corrected for position bias."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from .arrays import FloatArray

BIAS_DEGREE = 3  # position bias is modelled as a polynomial in the prompt position, plus an offset per position
_NEWTON_STEPS, _MOMENTUM = 40, 0.9
_STRENGTH_L2, _BIAS_L2, _POSITION_L2 = 0.07, 3.0, 5.0
_WEIGHT_SCALE = 4.0  # gives a typical observation in a block of 20 the weight 1


def fit_strengths(size: int, shown: Sequence[Sequence[int]], ranks: Sequence[FloatArray]) -> FloatArray:
    """Fit the strengths of `size` items, where vote `v` gave item `shown[v][i]` the rank `ranks[v][i]`.

    A win counts by the opponent's strength. The bias of prompt position `i` is fitted jointly, so that it does not
    distort an item that was shown once. An item's pairs in one vote share one error, so they are down-weighted by
    their total curvature, which comes close to a Thurstone fit of whole rankings. Takes `_NEWTON_STEPS` steps with
    momentum, each linear in the pair count.
    """
    strengths, step = np.zeros(size), np.zeros(size)
    if not shown:
        return strengths
    items, lengths = np.concatenate(shown), list(map(len, shown))  # one observation per item per vote
    bases = {n: np.polynomial.legendre.legvander(np.linspace(-1, 1, n), BIAS_DEGREE)[:, 1:] for n in set(lengths)}
    basis = np.concatenate([bases[length] for length in lengths])
    offsets = accumulate(lengths, initial=0)
    pairs = [np.array(np.nonzero(row[:, None] < row)) + offset for row, offset in zip(ranks, offsets, strict=False)]
    winners, losers = np.concatenate(pairs, axis=1)
    bias, count = np.zeros(BIAS_DEGREE), len(items)
    positions, position_biases = np.concatenate(list(map(np.arange, lengths))), np.zeros(max(lengths))
    for _ in range(_NEWTON_STEPS):
        lookahead = strengths + _MOMENTUM * step
        scores = (lookahead[items] + basis @ bias + position_biases[positions]).astype(np.float32)
        residuals = (1 - np.tanh((scores[winners] - scores[losers]) / 2)) / 2
        variances = residuals * (1 - residuals)
        curvature = np.bincount(winners, variances, count) + np.bincount(losers, variances, count)
        weights = _WEIGHT_SCALE / (1 + curvature)
        root_weights = np.sqrt(weights)
        residuals = residuals * root_weights[winners] * root_weights[losers]
        gradient = np.bincount(winners, residuals, count) - np.bincount(losers, residuals, count)
        curvature = curvature * weights
        item_gradient = np.bincount(items, gradient, size) - _STRENGTH_L2 * lookahead
        step = _MOMENTUM * step + item_gradient / (2 * np.bincount(items, curvature, size) + 2)
        strengths += step
        bias += (gradient @ basis - _BIAS_L2 * bias) / (2 * curvature @ basis**2 + _BIAS_L2)
        position_gradient = np.bincount(positions, gradient) - _POSITION_L2 * position_biases
        position_biases += position_gradient / (2 * np.bincount(positions, curvature) + _POSITION_L2)
    return strengths
