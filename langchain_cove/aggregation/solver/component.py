"""The search state of one strongly connected component, and the heuristics that improve it."""

import math
import time

import numpy as np

from ..arrays import FloatArray, IntArray
from .insertion import anneal_order, compute_penalty, compute_typical_margin, run_local_search
from .packing import pack_cycles

_INTEGER_TOLERANCE, _FLOAT_TOLERANCE = 1e-13, 1e-9  # rounding error, relative to the penalty
_INITIAL_SWEEPS, _MAX_SWEEPS = 8, 1024
_PAIRS_PER_SWEEP = 100


class Component:
    """The best order of a component so far, its penalty, and a lower bound on the penalty of any order."""

    def __init__(self, margins: FloatArray, start: IntArray, step: float, deadline: float) -> None:
        """Start from the order `start`. Every penalty must be a multiple of `step`, unless `step` is 0."""
        self.margins, self.deadline, self._step = margins, deadline, step
        self.order = run_local_search(margins, start, deadline)
        self.penalty = compute_penalty(margins, self.order)
        self.bound = 0.0
        self._sweeps = _INITIAL_SWEEPS
        self._tolerance = _INTEGER_TOLERANCE if step else _FLOAT_TOLERANCE

    @property
    def gap(self) -> float:
        bound = self.bound
        if self._step:  # every penalty is a multiple of the step, so the bound rounds up
            bound = math.ceil(max(bound - self._tolerance * self.penalty, 0) / self._step) * self._step
        return 0.0 if self.can_prune(self.bound) else self.penalty - bound

    @property
    def is_open(self) -> bool:
        return not self.can_prune(self.bound) and time.perf_counter() < self.deadline

    def can_prune(self, bound: float) -> bool:
        """Return whether no order with a penalty of at least `bound` can improve on the best order."""
        if self._step:
            return bound - self._tolerance * self.penalty > self.penalty - self._step
        return bound >= self.penalty * (1 - self._tolerance)

    def improve_order(self, start: IntArray) -> bool:
        """Run local search from `start`. If the result is better, keep it and return True."""
        order = run_local_search(self.margins, start, self.deadline)
        new_penalty = compute_penalty(self.margins, order)
        if is_better := new_penalty < self.penalty:
            self.order, self.penalty = order, new_penalty
        return is_better

    def run_packing(self, max_arcs: float = math.inf) -> None:
        """Pack cycles alternately against the best order and its reversal, until neither improves the order."""
        is_reversed, failure_count = False, 0
        while failure_count < 2 and self.is_open:
            order, margins = (self.order[::-1], self.margins.T) if is_reversed else (self.order, self.margins)
            packing = pack_cycles(margins.take(order, 0).take(order, 1), self.deadline, max_arcs)
            if packing is None:
                return
            self.bound = max(self.bound, packing.bound)
            if self.is_open:
                repaired = order.take(packing.order)
                is_better = self.improve_order(repaired[::-1] if is_reversed else repaired)
                failure_count = 0 if is_better else failure_count + 1
                is_reversed = not is_reversed

    def run_annealing(self, max_sweeps: float = _MAX_SWEEPS) -> None:
        """Anneal in runs of doubling length. A larger component or gap gets more runs, since its proof is slower."""
        max_sweeps = min(max_sweeps, len(self.order) ** 2 / _PAIRS_PER_SWEEP)
        while self.is_open and self._sweeps <= max_sweeps:
            if 2 * self._sweeps * compute_typical_margin(self.margins, self.order) > self.gap:
                return
            self.improve_order(anneal_order(self.margins, self.order, self._sweeps, self.deadline))
            self._sweeps *= 2

    def break_ties_by_borda(self) -> None:
        """Break ties toward the order 0, 1, 2, ..., by adding a vote for it whose weight is less than `step`."""
        if time.perf_counter() > self.deadline:
            return
        borda = np.arange(len(self.order))
        tie_breaker = np.sign(borda - borda[:, None]) * (self._step / (2 * len(borda)))
        for order in (run_local_search(self.margins + tie_breaker, self.order, self.deadline), borda):
            if (new_penalty := compute_penalty(self.margins, order)) <= self.penalty:
                self.order, self.penalty = order, new_penalty
