import time

import pytest

from langchain_cove.document.links import LinkResolver, normalize_url

A, B = "https://a.test/x", "https://b.test/y"


@pytest.mark.parametrize(
    ("sentence", "remainder", "expected"),
    [
        (f'Rates rose ([bank]({A} "Title")).', "", [A]),
        (f"See [{B}]({A}#part).", "", [A]),
        (f"Rates rose ({A}), then fell: **{B}**.", "", [A, B]),
        (f'Rates rose <{A}> <a href="{B}?a=1&amp;b=2">here</a>.', "", [A, f"{B}?a=1&b=2"]),
        (f"(See {A}_(planet) and {B}/__init__.py.)", "", [f"{A}_(planet)", f"{B}/__init__.py"]),
        (f"|Rate|{A}|", "", [A]),
        (f"利率上升（{A}/利率）。", "", [f"{A}/利率"]),
        ("Rates [rose][Bank] and [fell].", f"\n\n[bank]: {A}\n[fell]: <{B}> 'Title'", [A, B]),
        ("Rates [rose][bank].", f"\n\nSources:\n[bank]: {A}", [A]),
        ("Rates rose [1][2].", f"\n\n[1]: {A}\n[2]: {B}", [A, B]),
        ("Rates rose.[^n]", f"\n\n[^m]: {B}\n[^n]: Lee, *Rates*,\n    {A}.", [A]),
        ("Rates rose [2].", f"\n\nSources:\n[1] First. {A}\n[2] Second.\n{B}", [B]),
        ("Rates rose [2].", f"\n\nSources: [1] {A} [2] {B}", [B]),
        ("Rates rose [1-2].", f"\n\n- **[1]** [First]({A})\n- **[2]** [Second]({B})", [A, B]),
        ("Rates rose【2】.", f"\r\n\r\n1. {A}\r\n2. Second\r\n   - {B}\r\n\r\nSee {A}", [B]),
        ("Rates rose [1].", f"\n\n1. Open {B}\n\n## Sources\n\n1. {A}\n\n## Next\n\n1. Wait", [A]),
        ("Rates rose [1].", f"\n\n1. A book\n2. {B}", []),
        ("Rates rose [1].", f"\n\n1. Apply at {A} by May [2].", []),
        ("Rates rose [3].", f"\n\n[1] {A}", []),
        ("Rates rose [1].", f"\n\n```\n[1] {A}\n```", []),
        (f"Run `curl {A}` on xs[1] ![chart]({B}) [mail](mailto:a@a.test) [up](../x).", f"\n\n[1] {A}", []),
    ],
)
def test_cited_urls_are_resolved(sentence, remainder, expected):
    assert sorted(LinkResolver(sentence + remainder).find_urls(sentence)) == expected


def test_equivalent_urls_have_one_key():
    assert normalize_url("http://www.A.test/caf%C3%A9/?utm_source=chat#top") == normalize_url("https://a.test/café")
    assert len({normalize_url(url) for url in (A, f"{A}?id=1", f"{A}?id=2", A.replace("x", "X"))}) == 4


@pytest.mark.parametrize("unit", ["[", "http://(", "[1] http://a ", "1. \n", "<a "])
def test_repetitive_draft_is_resolved_within_the_time_limit(unit):
    start = time.process_time()
    LinkResolver(f"{A}\n\n{unit * 5000}").find_urls("Rates rose [1].")
    assert time.process_time() - start < 3
