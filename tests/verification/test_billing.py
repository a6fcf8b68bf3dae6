import pytest

from langchain_cove import ChainOfVerification
from tests.fakes.billing import measure_billed_input


@pytest.mark.parametrize("provider", ["anthropic", "bedrock", "openai"])
def test_long_sources_are_billed_in_full_only_once(provider):
    def run_chain(llm, draft, sources):
        return ChainOfVerification(llm).invoke({"query": "Codes?", "draft": draft, "context": sources}).answer

    ratio, request_count = measure_billed_input(provider, run_chain, sentence_count=100, source_chars=100_000)
    assert request_count > 3 and ratio < 3
