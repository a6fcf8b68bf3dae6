import itertools

import numpy as np
import pytest

from langchain_cove.aggregation import (
    KemenyLocalSearchRefiner,
    LocalSearchRefiner,
    compute_preferences_kendall_tau,
    sample_random_preferences,
    sum_spearmanr,
)


@pytest.mark.parametrize("seed", range(5))
def test_no_move_or_swap_improves_a_refined_order(seed):
    preferences, candidate = sample_random_preferences(5, 12, seed=seed), np.arange(12)
    candidate.flags.writeable = False
    order = KemenyLocalSearchRefiner().refine(preferences, candidate).tolist()
    cost = compute_preferences_kendall_tau(preferences, order)
    assert cost < compute_preferences_kendall_tau(preferences, candidate)
    for a, b in itertools.permutations(range(12), 2):
        moved, swapped = order.copy(), order.copy()
        moved.insert(b, moved.pop(a))
        swapped[a], swapped[b] = order[b], order[a]
        assert min(compute_preferences_kendall_tau(preferences, other) for other in (moved, swapped)) >= cost


def test_more_passes_lower_the_kendall_distance():
    preferences, candidate = sample_random_preferences(5, 150, seed=0), list(range(150))
    none, one, unlimited = (KemenyLocalSearchRefiner(passes).refine(preferences, candidate) for passes in (0, 1, -1))
    assert none.tolist() == candidate
    costs = [compute_preferences_kendall_tau(preferences, order) for order in (none, one, unlimited)]
    assert costs[0] > costs[1] > costs[2]


@pytest.mark.parametrize("objective", ["kendalltau", "spearmanr"])
def test_zero_passes_return_the_candidate_unchanged(objective):
    assert LocalSearchRefiner(objective, max_iter=0).refine([[1, 2]], [0, 2, 1]).tolist() == [0, 2, 1]


def test_spearman_objective_reaches_the_optimum():
    preferences = sample_random_preferences(4, 6, seed=0)
    order = LocalSearchRefiner("spearmanr").refine(preferences, range(6))
    best = max(sum_spearmanr(preferences, other) for other in itertools.permutations(range(6)))
    assert sum_spearmanr(preferences, order) == pytest.approx(best)


@pytest.mark.parametrize("objective", ["kendalltau", "spearmanr"])
def test_refiner_accepts_weights_and_partial_rankings(objective):
    refiner = LocalSearchRefiner(objective)
    assert refiner.refine([[1, 2], [2, 1]], [0, 1, 2], weights=[1, 2], missing="ignore").tolist() == [2, 1, 0]


@pytest.mark.parametrize("candidate", [[0, 0, 1], [0, 1, -1], [1, 2, 3], [], [[0, 1, 2]], [0, 1]])
def test_candidate_must_list_every_item_once(candidate):
    with pytest.raises(ValueError, match="candidate must list every item once"):
        KemenyLocalSearchRefiner().refine([[0, 1, 2]], candidate)


@pytest.mark.parametrize(("options", "name"), [({"objective": "ndcg"}, "objective"), ({"max_iter": -2}, "max_iter")])
def test_invalid_option_raises_value_error(options, name):
    with pytest.raises(ValueError, match=name):
        LocalSearchRefiner(**options)
