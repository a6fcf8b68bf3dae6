"""The embedded default's judge: linear probes on the chat model's hidden states, and an NLI model when uncertain."""

import math
import re
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from langchain_cove.judges import probe_prompts
from langchain_cove.judges.base import Judgement
from langchain_cove.judges.calibration import compute_score, to_log_odds, to_probability
from langchain_cove.judges.nli import NLIJudge, NLIResult
from langchain_cove.judges.preprocessing.arithmetic import Calculation
from langchain_cove.judges.preprocessing.case import Excerpt, PreprocessedCase
from langchain_cove.judges.refined import RefinedJudgement
from langchain_cove.local.chat import DEFAULT_MODEL, EmbeddedChatModel
from langchain_cove.runtime.errors import Abstention, InputError
from langchain_cove.runtime.tracing import label_config

_HIGH_CONFIDENCE = 0.9
_MIN_ENTAILMENT_WITH_SUBJECT = 0.75
_MIN_CALCULATION_LOG_ODDS = -0.5
_MIN_FAILING_TYPE_SCORE, _MIN_PASSING_TYPE_SCORE = 0.15, 0.25
_MAX_ABSENT_ENTAILMENT = 0.05
_MAX_GAP_WINDOWS, _TOP_GAP_WINDOWS = 8, 3
_MIN_AGREEMENT, _MIN_DISAGREEMENT = 0.25, 0.5
_MAX_SEGMENT_CHARS = 1500
_NO_CLAIM_THRESHOLD, _CLAIM_THRESHOLD = 0.2, 0.8
_PASSING_VERDICTS = ("supported", "no_claim")
# Singular pronouns only, because a title seldom names several things.
_LEADING_PRONOUN = re.compile(r"(?:\S+ ){0,2}?(?:he|she|it|his|her|its)\b", re.IGNORECASE)

_YES, _NO = "yes|ja|oui|sí|sì|sim", "no|nein|nee|non|não"
_YES_OR_NO = re.compile(rf"(?:(?P<yes>{_YES})|{_NO})(?:[.!]*$|\. (?!\d)|[,;!]| ?[—–]| - )", re.IGNORECASE)


class EmbeddedJudge(NLIJudge):
    """Judges the segments of a draft against the sources that it was written from.

    A segment depends on its neighbours and the request, and can combine many sources, which an NLI model alone
    handles badly. A planned claim is self-contained and has its own passages, so it is judged as by `NLIJudge`.

    Args:
        unit_threshold: The minimum `confidence` of a supported segment. `threshold` applies to planned claims.
        **options: The arguments of `NLIJudge`.
    """

    def __init__(self, *, unit_threshold: float = 0.75, **options: Any) -> None:
        if not 0 < unit_threshold < 1:
            raise InputError(f"unit_threshold must be between 0 and 1, not {unit_threshold!r}")
        super().__init__(**options)
        self.unit_threshold = unit_threshold

    def load(self) -> Self:
        self.encode_statements([])
        return super().load()

    def _judge_case(self, case: PreprocessedCase) -> Judgement:
        """Judge a leading yes or no, which has no meaning alone, together with its question. Then judge the rest."""
        match = _YES_OR_NO.match(case.statement)
        if not (match and (excerpt := case.select_question_excerpt(question := case.find_yes_no_question()))):
            return super()._judge_case(case)
        agreement = self._score_yes(case, excerpt, question) * (1 if match["yes"] else -1)
        if agreement < -_MIN_DISAGREEMENT:
            return Judgement(verdict="refuted", sources=case.select_quotes(excerpt))
        if match.end() == len(case.statement):
            judgement = Judgement(verdict="supported", sources=case.select_quotes(excerpt))
        else:
            judgement = super()._judge_case(case)
        if agreement < _MIN_AGREEMENT and judgement.verdict in _PASSING_VERDICTS:
            return _build_unconfirmed_judgement()
        return judgement

    def _score_yes(self, case: PreprocessedCase, excerpt: Excerpt, question: str) -> float:
        """Return a score from 1 if `excerpt` answers `question` with yes, to -1 for no. Near 0, it does not answer."""
        pairs = [(excerpt.text, f"{question} {answer}") for answer in ("Yes.", "No.")]
        scores = self.score_pairs(self._select_model(case), pairs)
        yes_score, no_score = (entailment - contradiction for entailment, contradiction in scores)
        return (yes_score - no_score) / 2

    def _judge_statement(self, case: PreprocessedCase) -> Judgement:
        if case.is_planned or not case.has_sources:
            judgement = self._judge_calculation(case, super()._judge_statement(case))
            return judgement if judgement.verdict == "supported" else self._judge_caution_or_gap(case, judgement)
        if len(case.statement) > _MAX_SEGMENT_CHARS:
            raise Abstention("the segment is too long for the embedded judge", kind="too_long")
        if not (case.statement and (excerpts := case.select_excerpts())):
            return Judgement(verdict="unsupported", confidence=0)
        (states,) = self.encode_statements([case.build_probe_input()])
        judgement = self._judge_states(case, states, excerpts)
        # Generating a sentence type runs all layers, so a probe first rules out plain facts.
        threshold = _MIN_PASSING_TYPE_SCORE if judgement.verdict in _PASSING_VERDICTS else _MIN_FAILING_TYPE_SCORE
        is_fact = compute_score("caution_or_gap", states.mean(axis=0)) < threshold
        return judgement if is_fact else self._judge_caution_or_gap(case, judgement)

    def _judge_states(self, case: PreprocessedCase, states: NDArray[np.float32], excerpts: list[Excerpt]) -> Judgement:
        state = states.mean(axis=0)
        claim_probability = to_probability(compute_score("claim", state))
        # A segment with a number that no source has is always checked, except a lead-in that may count what follows.
        is_lead_in = case.statement.endswith(":") and not any(number.has_unit for number in case.new_numbers)
        if claim_probability < _NO_CLAIM_THRESHOLD and (is_lead_in or not case.has_missing_literals):
            return Judgement(verdict="no_claim")
        if judgement := self._check_implied_subject(case, excerpts[0]):
            return judgement
        # One wrong word barely moves the mean state of a long statement, so the least supported token counts too.
        features = [compute_score("support", state), compute_score("token", states), math.log1p(case.count_new_terms())]
        confidence = to_probability(compute_score("probe", features))
        if confidence >= self.unit_threshold and not is_nli_needed(case, confidence):
            return Judgement(verdict="supported", sources=case.select_quotes(excerpts[0]), confidence=confidence)
        result = self.find_deciding_result(case, excerpts)
        assert result
        score = compute_score("probe_and_nli", features + build_nli_features(case, result))
        judgement = self._build_judgement(case, result, score, self.unit_threshold)
        judgement = judgement.model_copy(update={"makes_claim": claim_probability > _CLAIM_THRESHOLD})
        return self._judge_calculation(case, judgement)

    def _judge_caution_or_gap(self, case: PreprocessedCase, judgement: Judgement) -> Judgement:
        """Revise `judgement` for a caution, or for a statement that the sources lack something, which none entails."""
        if not (case.is_whole_segment and case.has_sources and case.sources.lines and case.statement):
            return judgement
        label, _, topic = self.generate_reply(probe_prompts.SENTENCE_TYPE_PROMPT, case.statement).partition(": ")
        if label.startswith("Safety") and judgement.verdict == "unsupported":
            return RefinedJudgement(**dict(judgement), raw_verdict="unconfirmed")
        return self._judge_gap(case, topic.rstrip("."), judgement) if label == "Missing" else judgement

    def _judge_gap(self, case: PreprocessedCase, topic: str, judgement: Judgement) -> Judgement:
        """Let the NLI model look for `topic` in each window, because the probes pass true and false gaps alike.

        A failing `judgement` is overruled only if the statement says nothing but that the sources lack `topic`. The
        statement is unconfirmed if the search is inconclusive, or if the sources have too many windows to read.
        """
        opening, model_name = " ".join(case.statement.split()[:2]), self._select_model(case)
        pair = probe_prompts.GAP_PREMISE_TEMPLATE.format(opening=opening, topic=topic), case.statement
        is_passing = judgement.verdict in _PASSING_VERDICTS
        if not is_passing and (case.new_numbers or self.score_pairs(model_name, [pair])[0][0] <= 0.5):
            return judgement
        windows, hypothesis = case.rank_windows(topic), probe_prompts.GAP_HYPOTHESIS_TEMPLATE.format(topic)
        is_complete = len(windows) <= _MAX_GAP_WINDOWS
        windows = windows if is_complete else windows[:_TOP_GAP_WINDOWS]
        scores = self.score_pairs(model_name, [(text, hypothesis) for text in windows])
        presence = max(entailment for entailment, _ in scores)
        if presence > 0.5 and not is_passing:
            return judgement
        if presence > _MAX_ABSENT_ENTAILMENT or not is_complete:
            return _build_unconfirmed_judgement()
        scores = self.score_pairs(model_name, [(text, case.statement) for text in windows])
        if any(contradiction > 0.5 for _, contradiction in scores):
            return _build_unconfirmed_judgement()
        return judgement if is_passing else RefinedJudgement(verdict="supported", raw_verdict="admits_gap")

    def _judge_calculation(self, case: PreprocessedCase, judgement: Judgement) -> Judgement:
        """Overrule a failing `judgement` if each number that the sources lack is calculated from their figures.

        The chat model writes each expression without seeing the claimed number. The NLI model then judges the rest of
        the statement with the equations. It notices a reversed difference only when the numbers are masked.
        """
        if judgement.verdict == "supported" or not (calculation := Calculation.from_case(case)):
            return judgement
        for number in calculation.numbers:
            masked = calculation.add_preceding_text(calculation.mask_statement([number]))
            request = probe_prompts.STATEMENT_TEMPLATE.format(calculation.figures_text, masked)
            if not calculation.add_equation(self.generate_reply(probe_prompts.EXPRESSION_PROMPT, request), number):
                return judgement
        excerpt, log_odds = calculation.build_excerpt(), 0.0
        checks = [(calculation.add_equations(excerpt), case.hypothesis)]
        if calculation.has_difference:
            checks.append((excerpt.text, calculation.mask_statement(calculation.numbers)))
        for premise, text in checks:
            # "That is $120 a year" is entailed only together with the preceding sentence.
            pairs = [
                (premise, hypothesis) for hypothesis in dict.fromkeys([text, calculation.add_preceding_text(text)])
            ]
            log_odds += to_log_odds(max(self.score_pairs(self._select_model(case), pairs))[0])
        if log_odds < _MIN_CALCULATION_LOG_ODDS or not excerpt.lines:
            return judgement
        return Judgement(verdict="supported", sources=[line.quote for line in excerpt.lines])

    def _check_implied_subject(self, case: PreprocessedCase, excerpt: Excerpt) -> Judgement | None:
        """Return a failing judgement if `excerpt` supports the statement only for a subject other than the draft's.

        Another drug's leaflet entails "It is safe in pregnancy" only until the subject is made explicit. A general
        page, such as one on storage, entails its advice in both forms. Without a pronoun or a title, the draft may
        have changed its topic, so the chat model decides whether the two texts describe things of the same kind.
        """
        if not (conflict := case.find_subject_conflict(excerpt.lines[0])):
            return None
        pair = f"{excerpt.text}\nTell me about {conflict.subject}.", f"{conflict.subject}: {case.statement}"
        ((entailment, contradiction),) = self.score_pairs(self._select_model(case), [pair])
        if entailment > _MIN_ENTAILMENT_WITH_SUBJECT:
            return None
        judgement = super()._judge_statement(conflict.own_case)
        if judgement.verdict == "supported":
            return None
        is_about_subject = _LEADING_PRONOUN.match(case.statement) or contradiction > _HIGH_CONFIDENCE
        if conflict.is_titled and (is_about_subject or judgement.verdict == "refuted"):
            return judgement
        request = probe_prompts.SUBJECTS_TEMPLATE.format(*conflict.openings)
        return judgement if self.generate_reply(probe_prompts.PEERS_PROMPT, request) == "Yes" else None

    def generate_reply(self, prompt: probe_prompts.FewShotPrompt, request: str) -> str:
        llm = EmbeddedChatModel(device=self.device, int8=self.int8)
        # No callbacks: the reply is internal to a judgement, and must not appear in the caller's stream.
        turns, stop = prompt.format_turns(request), ["\n", *prompt.stop]
        config = label_config({"callbacks": []}, "verify")
        return llm.invoke(turns, config, stop=stop, max_tokens=prompt.max_tokens).text.strip()

    def encode_statements(self, inputs: list[tuple[str, str, str, str]]) -> list[NDArray[np.float32]]:
        from langchain_cove.local.hidden_states import get_encoder

        return get_encoder(DEFAULT_MODEL, self.device, self.int8).encode_statements(inputs)


def is_nli_needed(case: PreprocessedCase, confidence: float) -> bool:
    """Return whether to run the slower NLI model too. For a translated statement, it also selects the quotes."""
    return confidence < _HIGH_CONFIDENCE or case.is_short or case.is_translated or case.has_missing_literals


def build_nli_features(case: PreprocessedCase, result: NLIResult) -> list[float]:
    """Add a bias and a second pair of weights for a short statement, on which the NLI model is more reliable."""
    return result.features + ([1.0, *result.features] if case.is_short else [0.0, 0.0, 0.0])


def get_default_judge(embedded_model: Any) -> NLIJudge:
    """Return `EmbeddedJudge` for the default chat model, whose weights it shares and is fitted to, or `NLIJudge`."""
    judge_class = EmbeddedJudge if embedded_model.model == DEFAULT_MODEL else NLIJudge
    return judge_class(device=embedded_model.device, int8=embedded_model.int8)


def _build_unconfirmed_judgement() -> RefinedJudgement:
    return RefinedJudgement(verdict="unsupported", raw_verdict="unconfirmed")
