"""The top-level search: solves the election, and then each component, with the cheapest sufficient method."""

from collections.abc import Callable

import numpy as np

from ..arrays import FloatArray
from .component import Component
from .majority import find_components
from .packing import pack_cycles

_PACKINGS_BEFORE_SPLITTING = 3
_SPARSE_ARCS_PER_ITEM = 2
_QUICK_PACKING_ARCS = 2000
_SWEEPS_BEFORE_SLOW_PACKING = 64


def find_order(margins: FloatArray, get_step: Callable[[], float], deadline: float) -> tuple[list[int], float, float]:
    """Return the best order found, its penalty, and the optimality gap, which is 0 if the order is proven optimal.

    Every margin must be a multiple of `get_step()`, unless that is 0. `deadline` only stops the search and affects no
    other decision, so a search that finishes in time is deterministic.
    """
    order = borda = list(range(len(margins)))
    bound, borda_penalty = 0.0, None
    renumbered = margins
    for _ in range(_PACKINGS_BEFORE_SPLITTING):
        packing = pack_cycles(renumbered, deadline, _SPARSE_ARCS_PER_ITEM * len(margins))
        if packing is None:
            break
        order, bound = [order[index] for index in packing.order], max(bound, packing.bound)
        borda_penalty = borda_penalty or packing.initial_penalty
        if packing.penalty <= bound:
            if borda_penalty <= packing.penalty:
                return borda, borda_penalty, 0.0
            return _break_adjacent_ties(margins, order), packing.penalty, 0.0
        renumbered = margins.take(order, 0).take(order, 1)

    step, rank = get_step(), np.argsort(order)
    parts = find_components(margins > 0)
    cyclic = sorted((part for part in parts if len(part) > 1), key=len)
    components = [Component(margins.take(ids, 0).take(ids, 1), rank[ids].argsort(), step, deadline) for ids in cyclic]
    _close_optimality_gaps(components)
    for part, component in zip(cyclic, components, strict=True):
        component.break_ties_by_borda()
        part[:] = [part[index] for index in component.order.tolist()]
    order = _break_adjacent_ties(margins, [item for part in parts for item in part])
    return order, sum(component.penalty for component in components), sum(component.gap for component in components)


def _close_optimality_gaps(components: list[Component]) -> None:
    """Run each stage on all `components` before the next stage, so that a hard component cannot starve the others."""
    for component in components:
        component.run_packing(_QUICK_PACKING_ARCS + _SPARSE_ARCS_PER_ITEM * len(component.order))
    for component in components:
        if not component.bound:  # too many arcs for a fast packing: improve the order before the bound
            component.run_annealing(_SWEEPS_BEFORE_SLOW_PACKING)
            component.run_packing()
    for component in components:
        component.run_annealing()
    for component in components:
        if component.is_open:
            from .branching import run_branch_and_cut  # imported lazily, since most elections need no HiGHS

            run_branch_and_cut(component)


def _break_adjacent_ties(margins: FloatArray, order: list[int]) -> list[int]:
    """Swap adjacent items into Borda order wherever their margin is 0."""
    previous = -1
    for index, item in enumerate(order):
        if item < previous:
            target = index
            while target and order[target - 1] > item and not margins.item(order[target - 1], item):
                target -= 1
            order.insert(target, order.pop(index))
        previous = order[index]
    return order
