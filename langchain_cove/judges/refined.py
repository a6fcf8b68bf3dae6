"""A `Judgement` with one of the chain's internal verdicts, which the public `verdict` cannot express."""

from typing import Literal

from langchain_cove.judges.base import Judgement, RawVerdict


class RefinedJudgement(Judgement):
    """An `unsupported` segment that stays with a mark, or a `supported` statement that the sources lack something."""

    raw_verdict: Literal["unconfirmed", "admits_gap"]

    def get_verdict(self) -> RawVerdict:
        """Return `raw_verdict`, unless a later step has changed `verdict`."""
        is_unchanged = self.verdict == ("supported" if self.raw_verdict == "admits_gap" else "unsupported")
        return self.raw_verdict if is_unchanged else self.verdict
