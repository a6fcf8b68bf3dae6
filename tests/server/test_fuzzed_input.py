import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

from langchain_cove.server import create_app
from tests.entry_points import SortingOracle

FIELDS = "query draft context messages role type content text page_content metadata error user ai tool items"
WORDS = st.sampled_from(FIELDS.split())
JSON = st.recursive(
    st.none() | st.integers(-1, 1) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)
MESSAGE = st.fixed_dictionaries({"type": st.sampled_from(["human", "ai", "tool"]), "content": JSON})
INPUT = st.one_of(
    JSON,
    MESSAGE,
    st.tuples(MESSAGE, st.just("Hi")),
    st.fixed_dictionaries({"query": WORDS, "context": JSON}),
    st.fixed_dictionaries({"instruction": WORDS, "items": st.lists(JSON, max_size=2)}),
)


@pytest.fixture(scope="module")
def http():
    with TestClient(create_app(SortingOracle("Enjoy!").build_model())) as client:
        yield client


@settings(derandomize=True, deadline=None, max_examples=300)
@given(input=INPUT)
def test_arbitrary_json_returns_200_or_422(http, input):
    for chain in ("cove", "rank"):
        response = http.post(f"/{chain}/invoke", json={"input": input})
        assert response.status_code in (200, 422), response.text
