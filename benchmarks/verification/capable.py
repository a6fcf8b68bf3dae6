"""Selects the model for a benchmark: a hosted model, or replies written through the relay."""

from pathlib import Path

from benchmarks.harness import build_argument_parser, load_cached_model
from benchmarks.relay import Relay
from langchain_cove import VerificationError


def build_model_parser(description):
    parser = build_argument_parser(description)
    parser.add_argument("--relay", type=Path, help="a directory of model-written replies, used instead of --model")
    return parser


class BenchmarkModel:
    def __init__(self, args):
        self._relay = args.relay and Relay(args.relay)
        self.llm = self._relay.create_model() if self._relay else load_cached_model(args)
        self.run_limits = {"max_concurrency": 256} if self._relay else {}

    def unwrap_results(self, outcomes):
        """Return the results, with a `VerificationError`'s partial result. Raise any other exception in `outcomes`."""
        if self._relay:
            self._relay.exit_if_pending()
        for outcome in outcomes:
            if isinstance(outcome, Exception) and not isinstance(outcome, VerificationError):
                raise outcome
        return [outcome.result if isinstance(outcome, VerificationError) else outcome for outcome in outcomes]
