import itertools
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import highspy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langchain_cove.aggregation import (
    MAX_KEMENY_ITEMS,
    BordaRankAggregator,
    KemenyOptimalAggregator,
    NotProvenError,
    compute_preferences_kendall_tau,
    sample_random_preferences,
)
from langchain_cove.aggregation.solver.component import Component
from langchain_cove.aggregation.solver.relaxation import Relaxation

KEMENY = KemenyOptimalAggregator()


def count_wins_by_brute_force(rows, weights, size, missing):
    wins = np.zeros((size, size))
    for row, weight in zip(rows, [1] * len(rows) if weights is None else weights, strict=True):
        losers = [item for item in range(size) if item not in row and missing == "last"]
        for rank, item in enumerate(row):
            wins[item, [*row[rank + 1 :], *losers]] += weight
    return wins


def compute_costs(wins, orders):
    orders = np.array(orders)
    pairs = itertools.combinations(range(len(wins)), 2)
    return sum((wins[orders[:, late], orders[:, early]] for early, late in pairs), np.zeros(len(orders)))


def solve_by_dynamic_programming(wins):
    size = len(wins)
    members = np.arange(2**size)[:, None] >> np.arange(size) & 1
    prepend_costs = members @ wins
    min_cost = np.where(members.any(axis=1), np.inf, 0)
    for count in range(1, size + 1):
        for item in range(size):
            subsets = np.flatnonzero((members.sum(axis=1) == count) & members[:, item])
            min_cost[subsets] = np.minimum(
                min_cost[subsets], min_cost[subsets ^ 1 << item] + prepend_costs[subsets, item]
            )
    return min_cost[-1]


def solve_by_integer_program(wins):
    model = highspy.Highs()
    model.silent()
    model.setOptionValue("mip_rel_gap", 0)
    before = {pair: model.addBinary() for pair in itertools.combinations(range(len(wins)), 2)}
    for a, b, c in itertools.combinations(range(len(wins)), 3):
        model.addConstr(0 <= before[a, b] + before[b, c] - before[a, c] <= 1)
    model.minimize(model.qsum(wins[b, a] * x + wins[a, b] * (1 - x) for (a, b), x in before.items()))
    return round(model.getObjectiveValue())


def make_tournament(size, seed):
    """Make one two-item ballot per pair. Such tournaments are much harder to solve than full rankings."""
    rng = np.random.default_rng(seed)
    return [rng.permutation(pair).tolist() for pair in itertools.combinations(range(size), 2)]


@pytest.fixture
def branch_nodes(monkeypatch):
    """Record the fixed columns of each node below the root."""
    nodes, fix_columns = [], Relaxation.fix_columns

    def record_node(self, fixed):
        if fixed:
            nodes.append(fixed)
        fix_columns(self, fixed)

    monkeypatch.setattr(Relaxation, "fix_columns", record_node)
    return nodes


@st.composite
def draw_election(draw):
    size = draw(st.integers(1, 7))
    full = st.permutations(range(size))
    partial = st.builds(lambda row, length: row[:length], full, st.integers(1, size))
    rows = draw(st.lists(draw(st.sampled_from([full, partial])), min_size=1, max_size=7))
    weight = draw(st.sampled_from([st.integers(1, 9), st.floats(0.01, 10)]))
    weights = draw(st.none() | st.lists(weight, min_size=len(rows), max_size=len(rows)))
    return rows, weights, size, draw(st.sampled_from(["last", "ignore"]))


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(draw_election())
def test_optimal_cost_matches_brute_force(election):
    rows, weights, size, missing = election
    wins = count_wins_by_brute_force(*election)
    consensus = KEMENY.solve(rows, weights=weights, n_items=size, missing=missing)
    assert sorted(consensus.order) == list(range(size))
    assert consensus.optimal
    assert consensus.cost == consensus.lower_bound == pytest.approx(compute_costs(wins, [consensus.order])[0])
    assert consensus.cost == pytest.approx(compute_costs(wins, list(itertools.permutations(range(size)))).min())
    ranked = set().union(*rows)
    assert set(consensus.order[: len(ranked)]) == ranked


@pytest.mark.parametrize(
    ("draw_weights", "tolerance"),
    [
        pytest.param(lambda rng, count: None, 0, id="equal"),
        pytest.param(lambda rng, count: rng.integers(1, 4, count), 0, id="integer"),
        pytest.param(lambda rng, count: 10**7 + rng.integers(3, size=count), 0, id="large integer"),
        pytest.param(lambda rng, count: rng.choice([0.1, 0.2, 0.3], count), 1e-9, id="tenths"),
        pytest.param(lambda rng, count: 1e-30 * rng.uniform(1, 2, count), 1e-9, id="tiny"),
        pytest.param(lambda rng, count: 10 ** rng.uniform(-9, 9, count), 1e-9, id="far apart"),
    ],
)
def test_hard_tournaments_match_dynamic_programming(draw_weights, tolerance):
    for seed in range(25):
        rows = make_tournament(11, seed)
        weights = draw_weights(np.random.default_rng(seed), len(rows))
        wins = count_wins_by_brute_force(rows, weights, 11, "ignore")
        consensus = KEMENY.solve(rows, weights=weights, n_items=11, missing="ignore")
        assert consensus.optimal
        for expected in (solve_by_dynamic_programming(wins), compute_costs(wins, [consensus.order])[0]):
            assert consensus.cost == pytest.approx(expected, rel=tolerance, abs=0)


def test_branching_finds_the_optimum_without_the_heuristics(monkeypatch, branch_nodes):
    monkeypatch.setattr(Component, "run_packing", lambda *_: None)
    monkeypatch.setattr(
        "langchain_cove.aggregation.solver.component.run_local_search", lambda margins, order, deadline: order
    )
    for seed in range(8):
        rows = make_tournament(17, seed)
        consensus = KEMENY.solve(rows, n_items=17, missing="ignore")
        assert consensus.optimal
        assert consensus.cost == solve_by_integer_program(count_wins_by_brute_force(rows, None, 17, "ignore"))
    assert branch_nodes


def test_lower_bound_is_valid_for_any_time_limit(monkeypatch):
    rows = make_tournament(20, seed=0)
    wins = count_wins_by_brute_force(rows, None, 20, "ignore")
    min_cost = KEMENY.solve(rows, n_items=20, missing="ignore").cost
    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: float(next(ticks)))
    bounds = set()
    for limit in range(0, 900, 20):
        consensus = KemenyOptimalAggregator(limit).solve(rows, n_items=20, missing="ignore")
        assert sorted(consensus.order) == list(range(20))
        assert consensus.lower_bound <= min_cost <= consensus.cost == compute_costs(wins, [consensus.order])[0]
        assert consensus.optimal == (consensus.lower_bound == consensus.cost)
        bounds.add(consensus.lower_bound)
    assert len(bounds) > 3


def test_unproven_order_costs_less_than_borda_and_is_not_marked_optimal(monkeypatch):
    preferences = sample_random_preferences(7, 200, seed=0)
    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: float(next(ticks)))
    consensus = KemenyOptimalAggregator(time_limit=20_000).solve(preferences)
    assert not consensus.optimal
    assert consensus.lower_bound < consensus.cost == compute_preferences_kendall_tau(preferences, consensus.order)
    assert consensus.cost < compute_preferences_kendall_tau(preferences, BordaRankAggregator().aggregate(preferences))


def test_aggregate_raises_with_the_best_order_when_there_is_no_proof():
    with pytest.raises(NotProvenError, match="Raise time_limit") as caught:
        KemenyOptimalAggregator(time_limit=0).aggregate(sample_random_preferences(5, 40, seed=0))
    error = pickle.loads(pickle.dumps(caught.value))
    assert sorted(error.order) == list(range(40))
    assert error.consensus.lower_bound < error.consensus.cost


def test_non_integer_weights_get_a_lower_bound_on_timeout():
    consensus = KemenyOptimalAggregator(0).solve(sample_random_preferences(3, 40, seed=0), weights=[0.5, 0.6, 0.7])
    assert not consensus.optimal and 0 < consensus.lower_bound < consensus.cost


def make_cycle_relaxation():
    """Make the relaxation of a three-item cycle whose margins are all 1."""
    beats = np.roll(np.eye(3), 1, axis=1)
    relaxation = Relaxation(beats - beats.T, np.inf)
    assert relaxation.add_cuts(relaxation.get_precedence())
    return relaxation


def test_integral_relaxation_needs_no_branch_and_a_fixed_cycle_is_infeasible():
    relaxation = make_cycle_relaxation()
    assert (relaxation.solve(), relaxation.bound, relaxation.select_branching_column()) == (True, 1, None)
    relaxation.fix_columns(dict.fromkeys(range(3), 0.0))
    assert (relaxation.solve(), relaxation.bound) == (True, np.inf)


def test_solution_without_duals_produces_no_bound(monkeypatch):
    monkeypatch.setattr(highspy.Highs, "getSolution", lambda self: highspy.HighsSolution())
    relaxation = make_cycle_relaxation()
    assert (relaxation.solve(), relaxation.bound) == (False, 0)


def test_aggregate_accepts_permsc_arguments_and_prints_nothing(capfd):
    assert KEMENY.aggregate([[1, 2, 0, 3], [1, 2, 3, 0], [1, 2, 0, 3]], True).tolist() == [1, 2, 0, 3]
    KEMENY.aggregate(sample_random_preferences(5, 40, seed=0), verbose=True)
    assert capfd.readouterr() == ("", "")


def test_borda_order_is_chosen_whenever_it_is_optimal():
    match_count = 0
    for seed in range(600):
        preferences = sample_random_preferences(2 + seed % 5, 6, seed=seed)
        borda, consensus = BordaRankAggregator().aggregate(preferences), KEMENY.solve(preferences)
        if compute_preferences_kendall_tau(preferences, borda) == consensus.cost:
            match_count += 1
            assert consensus.order.tolist() == borda.tolist()
    assert match_count > 100


def test_borda_order_is_chosen_over_another_optimum_that_is_found_first():
    rows = "50134276 46723051 32176405 53016742 13275064 47503261 65013274 67154023"
    preferences = [list(map(int, row)) for row in rows.split()]
    assert KEMENY.aggregate(preferences).tolist() == BordaRankAggregator().aggregate(preferences).tolist()


@pytest.mark.parametrize("voters", [255, 256, 900])
@pytest.mark.parametrize("weight", [None, 3])
def test_many_voters_are_counted_exactly(voters, weight):
    preferences = np.repeat([[0, 1, 2, 3], [2, 1, 0, 3]], [voters - 100, 100], axis=0)
    consensus = KEMENY.solve(preferences, weights=weight and [weight] * voters)
    assert (consensus.order.tolist(), consensus.cost) == ([0, 1, 2, 3], 300 * (weight or 1))


def test_largest_weighted_election_is_solved():
    order = np.arange(MAX_KEMENY_ITEMS)
    consensus = KEMENY.solve([order] * 10 + [order[::-1]], weights=[1] * 10 + [11])
    assert consensus.order.tolist() == order[::-1].tolist()
    assert consensus.cost == 10 * len(order) * (len(order) - 1) / 2


@pytest.mark.parametrize("n_items", [MAX_KEMENY_ITEMS + 1, 10**12])
def test_election_over_the_item_limit_is_rejected(n_items):
    with pytest.raises(ValueError, match=f"at most {MAX_KEMENY_ITEMS} items"):
        KEMENY.solve([[0, 1]], n_items=n_items)


@pytest.mark.parametrize("limit", [-1, float("nan"), "1"])
def test_invalid_time_limit_is_rejected(limit):
    with pytest.raises(ValueError, match="time_limit"):
        KemenyOptimalAggregator(limit)


def test_concurrent_and_sequential_calls_return_the_same_orders():
    batch = [sample_random_preferences(5, 30, seed=seed) for seed in range(24)]
    with ThreadPoolExecutor(6) as pool:
        concurrent_orders = list(pool.map(KEMENY.aggregate, batch))
    assert np.array_equal(concurrent_orders, [KEMENY.aggregate(preferences) for preferences in batch])


def test_new_process_gets_the_same_order_without_langchain():
    code = (
        "import sys; from langchain_cove.aggregation import *;"
        "print(KemenyOptimalAggregator().aggregate(sample_random_preferences(6, 50, seed=0)).tolist());"
        "print('langchain_core' in sys.modules)"
    )
    root, environment = Path(__file__).parents[2], {**os.environ, "PYTHONHASHSEED": "7"}
    output = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=root, env=environment)
    assert output.splitlines() == [str(KEMENY.aggregate(sample_random_preferences(6, 50, seed=0)).tolist()), "False"]
