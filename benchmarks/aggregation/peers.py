"""Adapters from preference arrays to the other solvers. igraph and corankco are GPL, and are only used here."""

import contextlib
import json
import multiprocessing
import os
import select
import signal
import subprocess
from pathlib import Path

import igraph
import numpy as np

from .elections import BenchmarkElection
from .timing import measure_median_time


class Igraph:
    """Runs igraph in a worker that is replaced on timeout, since interrupting its solver can corrupt the process."""

    def __init__(self) -> None:
        self._start_worker()

    def time_solver(self, election: BenchmarkElection, timeout: float) -> tuple[float, list[int] | None]:
        try:
            return self._pool.apply_async(measure_median_time, (_solve_with_igraph, election)).get(timeout)
        except multiprocessing.TimeoutError:
            self.close()
            self._start_worker()
            return timeout, None

    def close(self) -> None:
        self._pool.terminate()

    def _start_worker(self) -> None:
        self._pool = multiprocessing.get_context("spawn").Pool(1)
        self._pool.apply(
            _solve_with_igraph, [BenchmarkElection(np.array([[0, 1, 2], [1, 2, 0], [2, 0, 1]]))]
        )  # warm-up


def _solve_with_igraph(election: BenchmarkElection) -> list[int]:
    wins = election.count_wins()
    margins = wins - wins.T
    tails, heads = np.nonzero(margins > 0)
    graph = igraph.Graph(len(wins), list(zip(tails.tolist(), heads.tolist(), strict=True)), directed=True)
    graph.delete_edges(graph.feedback_arc_set(margins[tails, heads].tolist(), method="ip_cg"))
    return graph.topological_sorting()


def solve_with_bioconsert(election: BenchmarkElection) -> list[int]:
    from corankco import BioConsert, Dataset, ScoringScheme

    dataset = Dataset.from_raw_list([[{item} for item in row] for row in election.preferences.tolist()])
    scheme = ScoringScheme.get_unifying_scoring_scheme()  # a tied pair has the same penalty as a discordant pair
    consensus = BioConsert().compute_consensus_rankings(dataset, scheme, return_at_most_one_ranking=True)
    return [element.value for bucket in consensus.consensus_rankings[0] for element in bucket]


class Permsc:
    """Runs permsc in a separate interpreter, since its pinned dependencies conflict with this package's."""

    def __init__(self, python: Path) -> None:
        self._command = [python, "-I", Path(__file__).with_name("permsc_worker.py")]
        self._worker: subprocess.Popen | None = None

    def time_solver(self, preferences: np.ndarray, timeout: float) -> tuple[float, list[int]] | None:
        if self._worker is None:
            self._worker = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
            )
            if not self._worker.stdout.readline():
                raise RuntimeError(f"permsc did not start under {self._command[0]}")
        print(json.dumps(preferences.tolist()), file=self._worker.stdin, flush=True)
        if select.select([self._worker.stdout], [], [], timeout)[0]:
            return json.loads(self._worker.stdout.readline())
        self.close()
        return None

    def close(self) -> None:
        if self._worker is not None:
            with self._worker, contextlib.suppress(ProcessLookupError):
                os.killpg(self._worker.pid, signal.SIGKILL)  # the process group includes the CBC solver
            self._worker = None
