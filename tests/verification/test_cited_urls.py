import pytest
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda

from langchain_cove import ChainOfVerification, CitedPages, Judgement
from langchain_cove.runtime.runnable import concat_chunks
from tests.fakes.oracle import Oracle, get_request, get_stage
from tests.fakes.website import serve_website

PERU, FRANCE = "The capital of Peru is Lima.", "The capital of France is Paris."
KENYA = "The capital of Kenya is Nairobi."
CITATION_STYLES = {
    "inline": "{0} ([a]({a}))\n{1} ([b]({b}))",
    "bare": "{0} ({a})\n\n{1} ({b})",
    "reference": "{0} [a]\n\n{1} [b]\n\n[a]: {a}\n[b]: {b}",
    "footnote": "{0} [^a] {1} [^b]\n\n[^a]: {a}\n[^b]: {b}",
    "numbered": "{0} [1] {1} [2]\n\nSources:\n\n1. {a}\n2. {b}",
}


@pytest.fixture
def website():
    with serve_website() as server:
        server.peru, server.france = server.add_page("/peru", PERU), server.add_page("/france", FRANCE)
        yield server


def build_draft(first_url, second_url, style="inline"):
    return CITATION_STYLES[style].format(PERU, FRANCE, a=first_url, b=second_url)


def verify_draft(draft, llm=None, **options):
    options = {"evidence": CitedPages(), "edit": "none", **options}
    return ChainOfVerification(llm or Oracle().build_model(), **options).invoke({"draft": draft})


def get_verdicts(result):
    return [claim.verdict for claim in result.claims]


def judge_by_substring(case):
    quotes = [
        fact for fact in (PERU, FRANCE) if fact in case["claim"] and any(fact in text for text in case["sources"])
    ]
    return Judgement(verdict="supported" if quotes else "unsupported", sources=quotes)


@pytest.mark.parametrize("style", CITATION_STYLES)
def test_each_claim_is_held_to_its_own_page(website, style):
    result = verify_draft(build_draft(website.peru, website.france, style))
    assert result.passed and [claim.sources[0].source for claim in result.claims] == [website.peru, website.france]
    assert sorted(website.paths) == ["/france", "/peru"]
    assert get_verdicts(verify_draft(build_draft(website.france, website.peru, style))) == ["unsupported"] * 2


@pytest.mark.parametrize(
    "options",
    [{"method": name} for name in ("joint", "two_step", "factored", "factor_revise")] + [{"judge": judge_by_substring}],
)
def test_every_method_and_judge_verifies_claims_against_cited_pages(website, options):
    assert verify_draft(build_draft(website.peru, website.france), **options).passed
    assert get_verdicts(verify_draft(build_draft(website.france, website.peru), **options)) == ["unsupported"] * 2


@pytest.mark.parametrize(("status", "verdict"), [(404, "unsupported"), (403, "unchecked")])
def test_unread_page_supports_nothing_although_another_page_would(website, status, verdict):
    url = website.add_page("/missing", FRANCE, status)
    result = verify_draft(build_draft(website.add_page("/both", f"{PERU} {FRANCE}"), url), edit="remove")
    assert get_verdicts(result) == ["supported", verdict] and FRANCE not in result.answer
    assert url in (result.claims[1].reason or result.claims[1].error)


def test_dead_link_beside_a_live_one_is_reported(website):
    result = verify_draft(f"{PERU} ([a]({website.peru}), [b]({website.url}/gone))")
    assert [claim.text for claim in result.claims if claim.verdict == "unsupported"] == [f"{website.url}/gone"]


def test_correction_must_be_supported_by_the_cited_page(website):
    draft = f"{FRANCE} ([a]({website.france}))\n\nThe capital of Peru is Cusco. ([b]({{}}))"
    corrected = draft.format(website.peru)
    assert verify_draft(corrected, edit="correct").answer == corrected.replace("Cusco", "Lima")
    assert "Peru" not in verify_draft(draft.format(website.france), edit="correct", context=[PERU]).answer


def test_uncited_sentence_is_checked_against_all_pages_and_the_fallback(website):
    draft = f"{FRANCE}\n\n{KENYA}\n\n{PERU} ([a]({website.france}))"
    assert get_verdicts(verify_draft(draft)) == ["supported", "unsupported", "unsupported"]
    evidence = CitedPages(RunnableLambda(lambda query: [KENYA, PERU]))
    assert get_verdicts(verify_draft(draft, evidence=evidence)) == ["supported", "supported", "unsupported"]


def test_context_supports_uncited_sentences_and_replaces_the_page_at_its_url(website):
    context = [KENYA, Document(FRANCE, metadata={"source": f"{website.url}/intranet"})]
    draft = f"{KENYA}\n\n" + build_draft(website.peru, f"{website.url}/intranet", "numbered")
    assert verify_draft(draft, context=context).passed and website.paths == ["/peru"]


async def test_streamed_draft_waits_for_its_list_of_sources(website):
    draft = f"{'Hello there! ' * 20}\n\n" + build_draft(website.peru, website.peru, "numbered")
    chain = ChainOfVerification(Oracle(draft).build_model(), evidence=CitedPages(), stream_answer=True)
    result = concat_chunks([chunk async for chunk in chain.astream("Capitals?")])
    assert get_verdicts(result) == ["supported", "unsupported"]
    assert PERU in result.answer and FRANCE not in result.answer


def test_pages_keep_the_numbers_that_the_draft_gives_them(website):
    prompts = []

    class RecordingOracle(Oracle):
        def __call__(self, messages):
            prompts.extend([get_request(messages)] if get_stage(messages) == "quoted" else [])
            return super().__call__(messages)

    draft = f"{PERU} [7] {FRANCE} ([a]({website.france}))\n\n[7] {website.peru}"
    result = verify_draft(draft, RecordingOracle().build_model(), cite=True)
    assert [(source.number, source.source) for source in result.references] == [(7, website.peru), (8, website.france)]
    assert len(prompts) == 2 and any(f'<source n=7 from="{website.peru}"' in prompt for prompt in prompts)


def test_citations_past_max_pages_are_unchecked(website):
    result = verify_draft(build_draft(website.peru, website.france), evidence=CitedPages(max_pages=1))
    assert get_verdicts(result) == ["supported", "unchecked"] and website.paths == ["/peru"]


async def test_cited_pages_is_a_retriever_for_a_text(website):
    text = build_draft(website.peru, f"{website.url}/gone") + f"\n\n```\ncurl {website.france}\n```"
    expected = [Document(PERU, metadata={"source": website.peru})]
    assert CitedPages().invoke(text) == await CitedPages().ainvoke(text) == expected


@pytest.mark.parametrize("style", CITATION_STYLES)
@pytest.mark.parametrize("options", [{}, {"context": [PERU, FRANCE]}], ids=["memory", "context"])
def test_without_cited_pages_a_citation_is_unchecked_and_the_text_stays(website, style, options):
    draft = build_draft(website.peru, website.france, style)
    result = verify_draft(draft, evidence=None, edit="correct", **options)
    assert [claim.text for claim in result.claims if claim.verdict == "unchecked"] == [website.peru, website.france]
    assert not result.passed and result.answer == draft and website.paths == []


def test_citation_of_a_corrected_sentence_is_unchecked(website):
    result = verify_draft(f"The capital of Peru is Cusco. ({website.peru})", evidence=None, edit="correct")
    assert PERU in result.answer and get_verdicts(result) == ["refuted", "unchecked", "supported"]


def test_list_of_sources_without_markers_is_unchecked(website):
    result = verify_draft(f"{PERU}\n\nSources:\n\n- {website.peru}", evidence=None)
    assert get_verdicts(result) == ["supported", "unchecked"]


def test_url_in_the_query_does_not_count_as_read(website):
    chain = ChainOfVerification(Oracle(f"{PERU} ({website.peru})").build_model())
    assert not chain.invoke([("user", f"Summarize {website.peru}")]).passed


def test_citation_of_a_provided_source_counts_as_read(website):
    context = [Document(PERU, metadata={"source": website.peru}), f"{website.france}\n{FRANCE}"]
    assert verify_draft(build_draft(f"{website.peru}/#top", website.france), evidence=None, context=context).passed
