import pickle
from unittest.mock import Mock

from langchain_cove import ChainOfVerification
from langchain_cove.evidence import passages
from tests.fakes.oracle import Oracle, format_fact


def test_long_context_of_a_chain_is_indexed_once_for_all_its_inputs(monkeypatch):
    monkeypatch.setattr(passages, "BM25Index", index_class := Mock(wraps=passages.BM25Index))
    facts = [format_fact("code", f"Box {number}", f"K{number}") for number in range(300)]
    context = [f"{fact} {'More words. ' * 50}" for fact in facts]
    chain = ChainOfVerification(Oracle().build_model(profile={"max_input_tokens": 8000}), context=context)
    assert all(result.score == 1 for result in chain.batch([{"draft": fact} for fact in facts[::50]]))
    assert index_class.call_count == 1
    assert pickle.loads(pickle.dumps(chain.baseline.context)) == chain.baseline.context
