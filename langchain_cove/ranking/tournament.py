"""Tournament layout for a list longer than `window`: the rounds, and the items in each block."""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_SURVIVAL_RATE = 0.4
_NOISY_POOL_FACTOR = 1.5  # under a noisy ranker, this many times more items survive the first round
# Each item joins one block per `_NOISE_PER_BLOCK` of noise ratio in a round, up to `_MAX_BLOCKS_PER_ITEM`.
_NOISE_PER_BLOCK, _MAX_BLOCKS_PER_ITEM = 0.42, 3
_MAX_NARROWING_ROUNDS = 4
_INITIAL_JITTER = 1 / 8  # the rank error after the first round, as a fraction of the list length
_MIN_JITTER = 1 / 5  # as a fraction of `window`
_MIN_FINAL_PASSES, _NOISE_PER_FINAL_PASS, _MAX_FINAL_ROUNDS = 3, 0.075, 4


class Round(NamedTuple):
    """An elimination round, in which each of the best `pool_size` items is assigned to `blocks_per_item` blocks."""

    pool_size: int
    blocks_per_item: int = 1


def plan_eliminations(size: int, window: int, min_pool_size: int, noise: float, max_samples: int) -> list[Round]:
    """Plan rounds whose pool shrinks geometrically to `min_pool_size`. The call count is linear in `size`.

    Pools are rounded up to a multiple of `window`, because a full block costs no extra call.
    """
    block_count = min(max_samples, _MAX_BLOCKS_PER_ITEM, max(1, math.ceil(noise / _NOISE_PER_BLOCK)))
    pools: list[float] = []
    pool = first_pool = math.ceil(size * _SURVIVAL_RATE)
    while pool > min_pool_size:
        pools.append(pool)
        pool = math.ceil(pool * _SURVIVAL_RATE)
    if block_count > 1 and size > min_pool_size:
        pools = [first_pool * _NOISY_POOL_FACTOR, *pools[1:]]
    return [Round(min(size, window * math.ceil(pool / window)), block_count) for pool in pools]


def compute_jitter(size: int, window: int, noise: float) -> float:
    """Return the standard deviation, in ranks, of the jitter that `assign_nearby_blocks` adds in the final rounds."""
    return max(_MIN_JITTER * window, _INITIAL_JITTER * size * min(1, noise))


def plan_jitters(size: int, window: int, noise: float) -> list[float]:
    """Return the decreasing jitter of each round before the finals."""
    round_count = min(_MAX_NARROWING_ROUNDS, max(0, math.ceil(math.log2(size / window)) - 1))
    final_jitter = compute_jitter(size, window, noise)
    return [*np.geomspace(_INITIAL_JITTER * size, final_jitter, round_count, endpoint=False).tolist()]


def plan_final_passes(noise: float, max_samples: int) -> list[int]:
    """Return the number of passes in each final round. A pass puts every item in one block, which is shown twice."""
    pass_count = max(1, min(max_samples // 2, max(_MIN_FINAL_PASSES, round(noise / _NOISE_PER_FINAL_PASS))))
    return [len(part) for part in np.array_split(range(pass_count), min(pass_count, _MAX_FINAL_ROUNDS))]


def assign_blocks(order: Sequence[int], round_: Round, window: int, rng: random.Random) -> list[list[int]]:
    """Assign the first `round_.pool_size` items of `order` to blocks by randomized round-robin.

    The blocks get similar average ranks, and each pass groups an item with different items.
    """
    blocks, items = [], order[: round_.pool_size]
    for _ in range(round_.blocks_per_item):
        groups: list[list[int]] = [[] for _ in range(math.ceil(len(items) / window))]
        for start in range(0, len(items), len(groups)):
            for group, item in zip(rng.sample(groups, len(groups)), items[start : start + len(groups)], strict=False):
                group.append(item)
        blocks += groups
    return _pair_singletons(blocks, order)


def assign_nearby_blocks(order: Sequence[int], jitter: float, window: int, rng: random.Random) -> list[list[int]]:
    """Split `order` into blocks after adding Gaussian noise with standard deviation `jitter` to each rank.

    The noise varies the block boundaries, so that items of similar rank are eventually compared.
    """
    ranks = sorted(range(len(order)), key=lambda rank: rng.gauss(rank, jitter))
    return _pair_singletons(split_evenly([order[rank] for rank in ranks], window), order)


def split_evenly(order: Sequence[int], max_length: int) -> list[list[int]]:
    """Split `order` into the fewest consecutive parts of at most `max_length` items, of nearly equal length."""
    return [part.tolist() for part in np.array_split(np.array(order), math.ceil(len(order) / max_length))]


def build_proof_blocks(
    order: Sequence[int], gaps: Sequence[int], challengers: Sequence[int], top_k: int, window: int
) -> list[list[int]]:
    """Build blocks that compare the two items at each of `gaps`, and each of `challengers` with `order[top_k - 1]`."""
    contenders = [*order[:top_k], *challengers]
    if len(contenders) <= window:
        return [list(dict.fromkeys([*contenders, *order[:window]]))[:window]]
    blocks, end = [], 0
    for gap in gaps:
        if gap + 1 >= end:
            start = max(0, min(gap - window // 4, len(contenders) - window))
            end = start + window
            blocks.append(contenders[start:end])
    starts = range(max(end, top_k), len(contenders), window - 1)
    return blocks + [[order[top_k - 1], *contenders[start : start + window - 1]] for start in starts]


def _pair_singletons(blocks: list[list[int]], order: Sequence[int]) -> list[list[int]]:
    """Extend each one-item block with the adjacent item in `order`. Such blocks occur only if `window` is 2."""
    for block in blocks:
        if len(block) == 1 < len(order):
            rank = order.index(block[0])
            block.append(order[rank - 1 if rank else 1])
    return blocks
