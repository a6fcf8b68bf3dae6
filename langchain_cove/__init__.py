"""Chain-of-Verification and permutation self-consistency for LangChain.

Names are imported on first use, so that `langchain_cove.aggregation` and `cove --help` load no LangChain.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from langchain_cove.agents.chat_model import VerifiedChatModel as VerifiedChatModel
    from langchain_cove.agents.middleware import VerificationMiddleware as VerificationMiddleware
    from langchain_cove.agents.tools import RankingTool as RankingTool
    from langchain_cove.agents.tools import VerificationTool as VerificationTool
    from langchain_cove.evaluation.result import Evaluation as Evaluation
    from langchain_cove.evaluation.run import aevaluate as aevaluate
    from langchain_cove.evaluation.run import evaluate as evaluate
    from langchain_cove.evidence.agent import SearchAgent as SearchAgent
    from langchain_cove.evidence.cited_pages import CitedPages as CitedPages
    from langchain_cove.evidence.folder import FolderEvidence as FolderEvidence
    from langchain_cove.evidence.sources import Source as Source
    from langchain_cove.evidence.web import WebEvidence as WebEvidence
    from langchain_cove.judges.base import Case as Case
    from langchain_cove.judges.base import Judgement as Judgement
    from langchain_cove.judges.nli import NLIJudge as NLIJudge
    from langchain_cove.judges.probe import EmbeddedJudge as EmbeddedJudge
    from langchain_cove.judges.runnable import LLMJudge as LLMJudge
    from langchain_cove.local.chat import EmbeddedChatModel as EmbeddedChatModel
    from langchain_cove.models import load_model as load_model
    from langchain_cove.ranking.chain import PermutationSelfConsistency as PermutationSelfConsistency
    from langchain_cove.ranking.parsing.parser import RankingOutputParser as RankingOutputParser
    from langchain_cove.ranking.reranker import PermutationReranker as PermutationReranker
    from langchain_cove.ranking.result import Ranking as Ranking
    from langchain_cove.ranking.result import RankingError as RankingError
    from langchain_cove.runtime.errors import Abstention as Abstention
    from langchain_cove.runtime.errors import CoveError as CoveError
    from langchain_cove.runtime.errors import InputError as InputError
    from langchain_cove.runtime.errors import SetupError as SetupError
    from langchain_cove.runtime.usage import Usage as Usage
    from langchain_cove.verification.baseline import Baseline as Baseline
    from langchain_cove.verification.chain import ChainOfVerification as ChainOfVerification
    from langchain_cove.verification.plan import Plan as Plan
    from langchain_cove.verification.result import AnswerIssue as AnswerIssue
    from langchain_cove.verification.result import Claim as Claim
    from langchain_cove.verification.result import Skipped as Skipped
    from langchain_cove.verification.result import Verdict as Verdict
    from langchain_cove.verification.result import VerificationError as VerificationError
    from langchain_cove.verification.result import VerificationResult as VerificationResult
    from langchain_cove.verification.revise import Revise as Revise
    from langchain_cove.verification.verify import Verify as Verify

_EXPORTS = {
    "agents.chat_model": ["VerifiedChatModel"],
    "agents.middleware": ["VerificationMiddleware"],
    "agents.tools": ["RankingTool", "VerificationTool"],
    "evaluation.result": ["Evaluation"],
    "evaluation.run": ["aevaluate", "evaluate"],
    "evidence.agent": ["SearchAgent"],
    "evidence.cited_pages": ["CitedPages"],
    "evidence.folder": ["FolderEvidence"],
    "evidence.sources": ["Source"],
    "evidence.web": ["WebEvidence"],
    "judges.base": ["Case", "Judgement"],
    "judges.nli": ["NLIJudge"],
    "judges.probe": ["EmbeddedJudge"],
    "judges.runnable": ["LLMJudge"],
    "local.chat": ["EmbeddedChatModel"],
    "models": ["load_model"],
    "ranking.chain": ["PermutationSelfConsistency"],
    "ranking.parsing.parser": ["RankingOutputParser"],
    "ranking.reranker": ["PermutationReranker"],
    "ranking.result": ["Ranking", "RankingError"],
    "runtime.errors": ["Abstention", "CoveError", "InputError", "SetupError"],
    "runtime.usage": ["Usage"],
    "verification.baseline": ["Baseline"],
    "verification.chain": ["ChainOfVerification"],
    "verification.plan": ["Plan"],
    "verification.result": ["AnswerIssue", "Claim", "Skipped", "Verdict", "VerificationError", "VerificationResult"],
    "verification.revise": ["Revise"],
    "verification.verify": ["Verify"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
