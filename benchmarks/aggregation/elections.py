"""The benchmark elections, with pairwise counts that are independent of the package."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

Mallows = Callable[..., np.ndarray]


@dataclass
class BenchmarkElection:
    preferences: np.ndarray
    """One column for each item, padded with -1."""
    weights: np.ndarray | None = None
    complete: bool = True

    def count_wins(self) -> np.ndarray:
        """Return a matrix whose [a, b] is the weight of the voters who rank a before b. Missing items rank last."""
        if self.complete:
            ranks = self.preferences.argsort(1)
        else:
            voters, items = self.preferences.shape
            ranks = np.full((voters, items + 1), items)
            ranks[np.arange(voters)[:, None], self.preferences] = np.arange(items)
            ranks = ranks[:, :items]
        beats = ranks[:, :, None] < ranks[:, None, :]
        return beats.sum(0) if self.weights is None else np.einsum("v,vab->ab", self.weights, beats)

    def compute_cost(self, order: np.ndarray | list[int]) -> int:
        if sorted(order) != list(range(self.preferences.shape[1])):
            raise AssertionError(f"not an order of all the items: {order}")
        return int(np.tril(self.count_wins()[np.ix_(order, order)]).sum())


@dataclass
class Cell:
    name: str
    elections: list[BenchmarkElection]

    @property
    def items(self) -> int:
        return self.elections[0].preferences.shape[1]


def build_mallows_cells(mallows: Mallows, max_items: int) -> list[Cell]:
    cells = []
    for items, spread, voters in product((10, 20, 50, 100), (0.5, 0.7, 0.8, 0.9, 0.95, 1.0), (5, 10, 20)):
        if items <= max_items and (items <= 50 or spread < 1):
            seeds = range(20 if items <= 20 else 5)
            elections = [BenchmarkElection(mallows(items, voters, spread, seed)) for seed in seeds]
            cells.append(Cell(f"{items} items, spread {spread}, {voters} voters", elections))
    return cells


def load_preflib_cells(directory: Path, max_items: int) -> list[Cell]:
    cells = [Cell(path.name, [_read_preflib(path)]) for path in sorted(directory.glob("*.so[ci]"))]
    return sorted((cell for cell in cells if cell.items <= max_items), key=lambda cell: cell.items)


def _read_preflib(path: Path) -> BenchmarkElection:
    lines = path.read_text(encoding="utf-8").splitlines()
    items = next(int(line.split(":")[1]) for line in lines if line.startswith("# NUMBER ALTERNATIVES"))
    ballots = [line.split(":") for line in lines if line.strip() and not line.startswith("#")]
    preferences = np.full((len(ballots), items), -1)
    for row, (_, ballot) in zip(preferences, ballots, strict=True):
        listed = [int(item) - 1 for item in ballot.split(",")]
        row[: len(listed)] = listed
    counts = np.array([int(count) for count, _ in ballots])
    return BenchmarkElection(preferences, counts if counts.max() > 1 else None, complete=bool(preferences.min() >= 0))
