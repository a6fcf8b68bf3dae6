"""Branch and cut, for the components that the heuristics cannot prove optimal."""

import contextlib
import heapq
import itertools
import time

from ..arrays import IntArray
from .component import Component
from .relaxation import Relaxation


def run_branch_and_cut(component: Component) -> None:
    """Improve the order and lower bound of `component` until they are equal or its deadline passes.

    The search is best-first, and all nodes share one warm-started linear program. The worst case is exponential, but
    most components are solved at the root node.
    """
    order = component.order
    # A better order reverses no arc heavier than the penalty, so clipping is safe and improves numerical scaling.
    margins = component.margins.take(order, 0).take(order, 1).clip(max=2 * component.penalty)
    newest_first = itertools.count(0, -1)
    nodes: list[tuple[float, int, dict[int, float]]] = [(component.bound, next(newest_first), {})]
    with contextlib.closing(Relaxation(margins, component.deadline)) as relaxation:
        relaxation.add_cuts(relaxation.get_precedence())
        while nodes and not component.can_prune(nodes[0][0]):
            bound, _, fixed = heapq.heappop(nodes)
            relaxation.fix_columns(fixed)
            bound, column = _solve_node(component, relaxation, order, bound)
            if column is not None:
                for value in (0.0, 1.0):
                    heapq.heappush(nodes, (bound, next(newest_first), {**fixed, column: value}))
            elif not component.can_prune(bound):  # the node stays open, so it still limits the bound
                heapq.heappush(nodes, (bound, next(newest_first), fixed))
                break
    component.bound = nodes[0][0] if nodes else component.penalty


def _solve_node(component: Component, lp: Relaxation, items: IntArray, bound: float) -> tuple[float, int | None]:
    """Add cuts to one node, rounding each solution to an order. Return its bound, and a branching column or None."""
    while time.perf_counter() < component.deadline:
        is_solved = lp.solve()
        bound = max(bound, lp.bound)
        if not is_solved or component.can_prune(bound):
            break
        precedence_matrix = lp.get_precedence()
        component.improve_order(items[precedence_matrix.sum(axis=0).argsort(kind="stable")])
        if component.can_prune(bound) or time.perf_counter() > component.deadline:
            break
        if not lp.add_cuts(precedence_matrix):
            return bound, lp.select_branching_column()
    return bound, None
