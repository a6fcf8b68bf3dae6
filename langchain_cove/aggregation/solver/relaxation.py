"""The linear relaxation of the ordering problem, solved by HiGHS with lazily added triangle inequalities."""

import time

import highspy
import numpy as np

from ..arrays import FloatArray, IntArray

_TOLERANCE = 1e-4
_TRIANGLES_PER_PAIR = 2
_ROWS_PER_ROUND = 10_000
_MIN_ROWS_TO_DROP, _MAX_TIGHT_FRACTION = 300, 0.8
_SUMS_PER_CHUNK = 1 << 18
_MAX_COST = 65536.0  # keeps HiGHS's absolute tolerances far below this solver's, for any weights
_OPTIONS: dict[str, bool | int | str] = {
    "output_flag": False,
    "presolve": "off",
    "simplex_scale_strategy": 0,  # every coefficient is 1 or -1
    "simplex_dual_edge_weight_strategy": 1,  # Devex, which is cheap to restart after each round
}


class Relaxation:
    """One variable per pair: the fraction by which it opposes its majority. Ties favor the lower id.

    Each row forbids a cycle of three items (Grötschel, Jünger and Reinelt, 1984). A pair's column is added only when a
    row needs it.
    """

    def __init__(self, margins: FloatArray, deadline: float) -> None:
        size = len(margins)
        self.bound = self._bound_at_drop = 0.0
        self._deadline = deadline
        self._lower_triangle = np.tri(size, k=-1, dtype=np.bool_)
        self._arcs = (margins > 0) | ((margins == 0) & self._lower_triangle.T)
        self._max_margin = margins.max()
        self._scaled_weights = margins.clip(min=0) / self._max_margin
        self._column = np.full((size, size), -1, dtype=np.int32)
        self._tails = self._heads = np.empty(0, dtype=np.int64)
        self._costs = self._reduced_costs = self._values = np.empty(0)
        self._row_columns = np.empty((0, 3), dtype=np.int32)
        self._row_signs = np.empty((0, 3))
        self._row_bounds = np.empty(0)
        self._fixed: dict[int, float] = {}
        self._highs = highspy.Highs()  # type: ignore[no-untyped-call]
        for name, value in _OPTIONS.items():
            self._highs.setOptionValue(name, value)

    def get_precedence(self) -> FloatArray:
        """Return a matrix whose [a, b] is the fraction by which a precedes b in the last solution."""
        before: FloatArray = self._arcs.astype(np.float64)
        before[self._tails, self._heads] = 1 - self._values
        before[self._heads, self._tails] = self._values
        return before

    def add_cuts(self, before: FloatArray) -> bool:
        """Add rows that the precedence matrix `before` violates. Return whether there were any."""
        triangles = self._find_violated_triangles(before)
        if len(triangles):
            self._drop_slack_rows()
            self._add_triangles(triangles)
        return bool(len(triangles))

    def fix_columns(self, fixed: dict[int, float]) -> None:
        """Fix each column in `fixed` at its value, and free all other columns."""
        for column in self._fixed.keys() - fixed.keys():
            self._highs.changeColBounds(column, 0.0, 1.0)
        for column, value in fixed.items() - self._fixed.items():
            self._highs.changeColBounds(column, value, value)
        self._fixed = fixed
        self._bound_at_drop = 0.0

    def solve(self) -> bool:
        """Update `bound`. Return whether the program was solved to optimality or proven infeasible."""
        highs = self._highs
        # HiGHS applies `time_limit` to the cumulative time of all its runs.
        highs.setOptionValue("time_limit", highs.getRunTime() + max(self._deadline - time.perf_counter(), 0.0))
        highs.run()
        status, solution = highs.getModelStatus(), highs.getSolution()
        if status == highspy.HighsModelStatus.kInfeasible:
            self.bound = np.inf
            return True
        if not solution.dual_valid:
            self.bound = 0.0
            return False
        self._values = np.array(solution.col_value)
        self._read_duals(np.array(solution.row_dual))
        return status == highspy.HighsModelStatus.kOptimal

    def close(self) -> None:
        """Free the model immediately, because a `Highs` object is part of a reference cycle."""
        self._highs.clear()

    def select_branching_column(self) -> int | None:
        """Select the column with the highest cost-weighted fractionality, or None if the solution is integral."""
        fractionality = np.minimum(self._values, 1 - self._values)
        if fractionality.max() < _TOLERANCE:
            return None
        return int((fractionality * (self._costs + self._costs.mean())).argmax())

    def _read_duals(self, duals: FloatArray) -> None:
        """Compute `bound` by weak duality, which holds for any non-negative `duals` regardless of solver tolerance."""
        duals = np.maximum(duals, 0)
        dual_sums = np.bincount(self._row_columns.ravel(), (self._row_signs * duals[:, None]).ravel(), len(self._costs))
        self._reduced_costs = self._costs - dual_sums
        minimizer = (self._reduced_costs < 0).astype(np.float64)
        minimizer[list(self._fixed)] = list(self._fixed.values())
        scaled = (duals * self._row_bounds).sum() + (self._reduced_costs * minimizer).sum()
        self.bound = float(scaled / _MAX_COST * self._max_margin)

    def _find_violated_triangles(self, before: FloatArray) -> IntArray:
        """Find the most violated triangles through pairs with a higher id before a lower one, which every cycle has.

        Ties are broken by the highest residual weight, which can raise the bound most.
        """
        tails, heads = ((before > _TOLERANCE) & self._lower_triangle).nonzero()
        pairs = np.stack([tails, heads], axis=1)[(tails - heads).argsort(kind="stable")]
        residuals = self._scaled_weights.copy()
        residuals[self._tails, self._heads] = self._reduced_costs.clip(min=0) / _MAX_COST
        priorities = before + _TOLERANCE / 10 * np.sqrt(residuals.clip(max=1))
        transposed_priorities = priorities.T.copy()
        triangles = [np.empty((0, 3), dtype=np.int64)]
        chunk_size = _SUMS_PER_CHUNK // len(before)
        for start in range(0, len(pairs), chunk_size):
            tails, heads = pairs[start : start + chunk_size].T
            totals = priorities[heads] + transposed_priorities[tails]
            for _ in range(_TRIANGLES_PER_PAIR):
                thirds = totals.argmax(axis=1)
                totals[np.arange(len(thirds)), thirds] = 0
                violated = before[tails, heads] + before[heads, thirds] + before[thirds, tails] > 2 + _TOLERANCE
                triangles.append(np.stack([tails, heads, thirds], axis=1)[violated])
            if sum(map(len, triangles)) > _ROWS_PER_ROUND or time.perf_counter() > self._deadline:
                break
        return np.concatenate(triangles)

    def _drop_slack_rows(self) -> None:
        """Delete slack rows to keep the program small. Deleting only after `bound` has risen prevents cycling."""
        if len(self._row_bounds) < _MIN_ROWS_TO_DROP or self.bound <= self._bound_at_drop * (1 + 1e-9):
            return
        self._bound_at_drop = self.bound
        is_tight = (self._values[self._row_columns] * self._row_signs).sum(axis=1) < self._row_bounds + _TOLERANCE
        if is_tight.mean() < _MAX_TIGHT_FRACTION:
            slack = np.flatnonzero(~is_tight).astype(np.int32)
            self._highs.deleteRows(len(slack), slack)
            self._row_columns, self._row_signs = self._row_columns[is_tight], self._row_signs[is_tight]
            self._row_bounds = self._row_bounds[is_tight]

    def _add_triangles(self, tails: IntArray) -> None:
        heads = tails[:, [1, 2, 0]]
        is_forward = self._arcs[tails, heads]
        self._add_columns(np.where(is_forward, tails, heads).ravel(), np.where(is_forward, heads, tails).ravel())
        columns, signs, bounds = self._column[tails, heads], 2.0 * is_forward - 1, is_forward.sum(axis=1) - 2.0
        count = len(bounds)
        starts = np.arange(0, 3 * count, 3, dtype=np.int32)
        self._highs.addRows(count, bounds, np.full(count, np.inf), 3 * count, starts, columns.ravel(), signs.ravel())
        self._row_columns = np.concatenate([self._row_columns, columns])
        self._row_signs = np.concatenate([self._row_signs, signs])
        self._row_bounds = np.concatenate([self._row_bounds, bounds])

    def _add_columns(self, tails: IntArray, heads: IntArray) -> None:
        is_required = np.zeros_like(self._arcs)
        is_required[tails, heads] = True
        tails, heads = (is_required & (self._column < 0)).nonzero()
        count, costs = len(tails), self._scaled_weights[tails, heads] * _MAX_COST
        self._column[tails, heads] = self._column[heads, tails] = np.arange(len(self._costs), len(self._costs) + count)
        no_entries = np.empty(0, dtype=np.int32)
        self._highs.addCols(count, costs, np.zeros(count), np.ones(count), 0, no_entries, no_entries, np.empty(0))
        self._tails, self._heads = np.concatenate([self._tails, tails]), np.concatenate([self._heads, heads])
        self._costs = np.concatenate([self._costs, costs])
