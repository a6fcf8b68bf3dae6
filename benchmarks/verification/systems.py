"""Runs the systems that the accuracy benchmarks compare, with the same model, judge and evidence."""

from dataclasses import dataclass

from benchmarks.harness import CALL_TIMEOUT_SECONDS, build_argument_parser, load_cached_model
from benchmarks.verification.caching import CachedEmbeddedJudge
from benchmarks.verification.staged import build_staged_chain
from langchain_cove import ChainOfVerification, FolderEvidence, VerificationError

METHODS = ["factor_revise", "factored", "two_step", "joint"]


def build_verification_parser(description, splits=("report", "tune")):
    parser = build_argument_parser(description)
    parser.add_argument("--split", choices=splits, default="report")
    parser.add_argument("--systems", nargs="+", choices=[*METHODS, "staged"])
    parser.add_argument("--judge", choices=["embedded", "llm"], default="embedded", help="used by every system")
    parser.add_argument("--limit", type=int, help="rows to run")
    parser.add_argument("--failures", action="store_true", help="print each failed case")
    return parser


@dataclass
class SystemOutput:
    draft: str
    answer: str
    calls: int
    claims: list

    def __str__(self):
        lines = [f"  {c.verdict}: {c.text} | {c.question} | {c.finding or ''} {c.error or ''}" for c in self.claims]
        return "\n".join([f"draft: {self.draft!r}", *lines, f"answer: {self.answer!r}"])


class SystemRunner:
    def __init__(self, args, evidence_directory):
        self.llm = load_cached_model(args)
        self.evidence = FolderEvidence(evidence_directory) if evidence_directory else None
        self.judge = CachedEmbeddedJudge(args.cache) if args.judge == "embedded" else None

    def run_system(self, name, inputs):
        if name == "staged":
            chain = build_staged_chain(self.llm, self.evidence, self.judge)
            states = chain.batch(inputs, {"max_concurrency": 6})
            return [SystemOutput(state["draft"], state["answer"], 3 + len(state["checks"]), []) for state in states]
        chain = ChainOfVerification(self.llm, evidence=self.evidence, method=name, timeout=CALL_TIMEOUT_SECONDS)
        chain.verify.judge = self.judge  # None also overrides the embedded model's default judge
        outputs = []
        for result in chain.batch(inputs, return_exceptions=True):
            if isinstance(result, VerificationError):
                result = result.result
            elif isinstance(result, Exception):
                raise result
            outputs.append(SystemOutput(result.draft, result.answer, result.usage.calls, result.claims))
        return outputs
