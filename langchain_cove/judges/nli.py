"""A judge that asks a natural language inference (NLI) model whether a source entails the claim."""

import re
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Self

from langchain_core.runnables import Runnable, RunnableConfig

from langchain_cove.judges.base import Case, Judgement
from langchain_cove.judges.calibration import compute_score, to_log_odds, to_probability
from langchain_cove.judges.preprocessing.case import Excerpt, PreprocessedCase
from langchain_cove.runtime.errors import Abstention, InputError

if TYPE_CHECKING:
    from langchain_cove.local.entailment import NLIModel

_HIGH_ENTAILMENT, _LOW_ENTAILMENT = 0.9, 0.05
_PARENTHETICAL = re.compile(r" \([^()]*\)")


@dataclass(frozen=True)
class NLIResult:
    """The NLI model's probabilities for one excerpt."""

    excerpt: Excerpt
    entailment: float
    contradiction: float

    @property
    def features(self) -> list[float]:
        return [to_log_odds(self.entailment), to_log_odds(self.contradiction)]

    def is_refutation(self, case: PreprocessedCase) -> bool:
        """Require a shared topic too, because NLI models label any unrelated text a contradiction."""
        return self.contradiction > 0.5 and case.is_on_topic(self.excerpt)


@dataclass(eq=False)
class NLIJudge(Runnable[Case, Judgement]):
    """Supports a claim if a short excerpt of the sources entails it, and the sources contain its numbers and dates.

    Args:
        model: An NLI model's name on the Hugging Face hub, or a directory.
        threshold: The minimum `confidence` of a supported claim.
        english_only: Whether `model` supports only English. Other languages then use `multilingual_model`.
        multilingual_model: Loaded on first use. With None the judge abstains, and the chain asks its LLM.
        device: A PyTorch device. By default, a GPU if one is available.
        int8: Whether to compute in int8 on an x86 CPU.
    """

    model: str = "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli"
    _: KW_ONLY
    threshold: float = 0.8
    english_only: bool = True
    multilingual_model: str | None = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"
    device: str | None = None
    int8: bool = True

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise InputError(f"threshold must be between 0 and 1, not {self.threshold!r}")

    def load(self) -> Self:
        """Download and load the weights now, instead of on the first claim."""
        self._get_nli_model(self.model)
        return self

    def invoke(self, input: Case, config: RunnableConfig | None = None, **kwargs: Any) -> Judgement:
        return self._call_with_config(lambda case: self._judge_case(PreprocessedCase(case)), input, config)

    def _judge_case(self, case: PreprocessedCase) -> Judgement:
        """Judge the claim. It is `partial` if it is supported only without its parentheses, such as a conversion."""
        judgement, core = self._judge_statement(case), _PARENTHETICAL.sub("", case.original["claim"])
        if judgement.verdict in ("refuted", "unsupported") and core != case.original["claim"]:
            retry = self._judge_statement(PreprocessedCase({**case.original, "claim": core}))
            if retry.verdict == "supported":
                return judgement.model_copy(update={"verdict": "partial", "sources": retry.sources, "holds": core})
        return judgement

    def _judge_statement(self, case: PreprocessedCase) -> Judgement:
        if not (case.statement and (result := self.find_deciding_result(case, case.select_excerpts_per_source()))):
            return Judgement(verdict="unsupported", confidence=0)
        return self._build_judgement(case, result, compute_score("nli", result.features), self.threshold)

    def find_deciding_result(self, case: PreprocessedCase, excerpts: list[Excerpt]) -> NLIResult | None:
        """Return the result with the highest entailment or, if no excerpt entails the statement, a refutation."""
        model_name, results = self._select_model(case), list[NLIResult]()
        for batch in (excerpts[:1], excerpts[1:]):  # the first excerpt is usually enough
            if batch and not any(result.entailment > _HIGH_ENTAILMENT for result in results):
                scores = self.score_pairs(model_name, [(excerpt.text, case.hypothesis) for excerpt in batch])
                for excerpt, (entailment, contradiction) in zip(batch, scores, strict=True):
                    result = NLIResult(excerpt, entailment if excerpt.can_support else 0.0, contradiction)
                    if not self._has_other_subject(model_name, case, result):
                        results.append(result)
        best = max(results, key=lambda result: result.entailment, default=None)
        if best is None or best.entailment > 0.5:
            return best
        return next((result for result in results if result.is_refutation(case)), best)

    def _select_model(self, case: PreprocessedCase) -> str:
        model_name = self.model if case.is_english or not self.english_only else self.multilingual_model
        if model_name is None:
            raise Abstention(f"{self.model} reads English only")
        return model_name

    def _has_other_subject(self, model_name: str, case: PreprocessedCase, result: NLIResult) -> bool:
        """Return whether the excerpt contradicts the statement once its implied subject is made explicit."""
        if not case.subject or case.hypothesis == case.statement_with_subject or result.entailment < _LOW_ENTAILMENT:
            return False
        ((_, contradiction),) = self.score_pairs(model_name, [(result.excerpt.text, case.statement_with_subject)])
        return contradiction > 0.5

    def score_pairs(self, model_name: str, pairs: list[tuple[str, str]]) -> list[tuple[float, float]]:
        """Return the entailment and contradiction probabilities of each (premise, hypothesis) in `pairs`."""
        model = self._get_nli_model(model_name)
        if any(model.is_too_long(hypothesis) for _, hypothesis in pairs):
            raise Abstention(f"the claim is too long for {model_name}", kind="too_long")
        return model.score_pairs(pairs)

    def _build_judgement(self, case: PreprocessedCase, result: NLIResult, score: float, threshold: float) -> Judgement:
        """Fail a claim with a literal that no source has, except a count, bound or code with high entailment."""
        confidence = to_probability(score)
        is_derivable = all(number.is_derivable for number in case.missing_numbers)
        if case.has_missing_literals and not (is_derivable and result.entailment > _HIGH_ENTAILMENT):
            confidence = min(confidence, threshold / 2)
        if confidence >= threshold:
            return Judgement(verdict="supported", sources=case.select_quotes(result.excerpt), confidence=confidence)
        if result.is_refutation(case):
            return Judgement(verdict="refuted", sources=case.select_quotes(result.excerpt), confidence=confidence)
        return Judgement(verdict="unsupported", confidence=confidence)

    def _get_nli_model(self, name: str) -> "NLIModel":
        from langchain_cove.local.entailment import get_nli_model

        return get_nli_model(name, self.device, self.int8)
