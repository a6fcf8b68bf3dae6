"""Tests the web page in headless Chromium, which must be on PATH or named by COVE_TEST_BROWSER."""

import io
import os
import re
import shutil
import threading

import pytest
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda
from playwright.sync_api import expect, sync_playwright

from langchain_cove import ChainOfVerification
from langchain_cove.server import create_app
from langchain_cove.testing import FunctionChatModel
from tests.entry_points import VERIFIED, SortingOracle, serve_app
from tests.evidence.pdf_builder import build_pdf
from tests.fakes.oracle import DRAFT, FACTS, format_fact, get_request, get_stage
from tests.ranking.voters import build_reply, make_numbers

MARKUP = "<img src=x onerror=alert(1)><b>&amp;</b>"
FRANCE, LIMA = "The capital of France is Paris.", "The capital of Peru is Lima."
TWO_CLAIMS = "The capital of Kenya is Nairobi, and its continent is Asia."
MOBILE_VIEWPORT = {"width": 320, "height": 640}

expect.set_options(timeout=30_000)


class ControllableModel(FunctionChatModel):
    """Blocks prompts that match `should_block` until `unblocked`, and returns invalid JSON for `should_corrupt`."""

    model_config = {"extra": "allow"}

    def __init__(self):
        super().__init__(lambda messages: self.generate_reply(messages))
        self.unblocked = threading.Event()
        self.reset_state()

    def reset_state(self):
        self.should_block = self.should_corrupt = lambda stage, text: False
        self.calls.clear()
        self.unblocked.clear()

    def generate_reply(self, messages):
        prompt = get_stage(messages), get_request(messages)
        if self.should_block(*prompt):
            self.unblocked.wait()
        if self.should_corrupt(*prompt):
            return "{oops"
        return build_reply(prompt[1]) if messages[0].text.startswith("You sort") else SortingOracle()(messages)


def match_judge_prompt(claim_text):
    return lambda stage, text: stage == "judge" and re.search(f"Claim: .*{claim_text}", text)


@pytest.fixture(scope="module")
def shared_model():
    return ControllableModel()


@pytest.fixture
def model(shared_model):
    shared_model.reset_state()
    yield shared_model
    shared_model.unblocked.set()


@pytest.fixture(scope="module")
def url(shared_model):
    with serve_app(create_app(shared_model)) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("COVE_TEST_BROWSER") or shutil.which("chromium")
    if not path and not os.environ.get("CI"):
        pytest.skip("there is no Chromium")
    assert path, "install Chromium, or name a browser in COVE_TEST_BROWSER"
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=[*flags, "--disable-gpu", "--no-first-run"])
        yield chromium.new_context(permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def page(browser, url, model):
    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)
    page.on("dialog", errors.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    page.on("request", lambda request: re.match("(blob:)?http://127.0.0.1:", request.url) or errors.append(request.url))
    page.goto(url)
    yield page
    page.close()
    assert not errors


def locate_panel_element(page, selector):
    return page.locator(f'[role="tabpanel"]:not([hidden]) {selector}')


def expect_status(page):
    return expect(page.get_by_role("status"))


def expect_badges(page):
    return expect(locate_panel_element(page, ".cove-segment > summary .cove-badge"))


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def submit_draft(page, text):
    page.get_by_label("Text to check").fill(text)
    page.keyboard.press("Control+Enter")


def paste_source(page, text):
    click_button(page, "Paste a source")
    page.keyboard.insert_text(text)


def choose_files(page, content_by_name):
    files = [{"name": name, "mimeType": "x/y", "buffer": content} for name, content in content_by_name.items()]
    page.locator("[type=file]").set_input_files(files)


def expect_visible_alert(page, text):
    expect(page.get_by_role("alert").filter(has_text=text)).to_be_in_viewport(ratio=0.99)


def submit_ranking(page, items):
    page.get_by_role("tab", name="Rank").click()
    page.get_by_label("Sort order").fill("Smallest first")
    page.get_by_label("Items").fill("\n".join(items))
    page.keyboard.press("Control+Enter")


def read_clipboard(page):
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    return page.evaluate("(window.realClipboard ?? navigator.clipboard).readText()")


def has_horizontal_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_segment_with_pending_claim_becomes_unchecked_after_stop(page, model):
    model.should_block = match_judge_prompt("Asia")
    submit_draft(page, f"{FRANCE} {TWO_CLAIMS}")
    expect_badges(page).to_have_text(["supported", "pending"])
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "1")
    click_button(page, "Stop")
    expect_status(page).to_have_text("Stopped before the end.")
    expect_badges(page).to_have_text(["supported", "unchecked"])
    expect(locate_panel_element(page, "h2")).to_have_text("Not finished")
    expect(locate_panel_element(page, ".cove")).not_to_contain_text(re.compile("pending|Score|Answer"))


def test_expanded_row_stays_expanded_and_focused_after_update(page, model):
    model.should_block = match_judge_prompt("Cusco")
    submit_draft(page, DRAFT)
    expect_badges(page).to_have_text(["supported", "pending", "skipped"])
    page.get_by_text("The capital of Peru is Cusco.").click()
    model.unblocked.set()
    expect_badges(page).to_have_text(["supported", "refuted", "skipped"])
    expect_status(page).to_have_text("Finished: revised and verified.")
    expect(locate_panel_element(page, ".cove-segment[open] > summary")).to_be_focused()
    expect(page.get_by_text("What is the capital of Peru?").first).to_be_visible()


def test_outcome_and_answer_precede_rows_that_expand_to_source_and_diff(page):
    expect(locate_panel_element(page, ".source-summary")).to_contain_text("the model's own memory")
    paste_source(page, f"{FRANCE}\n{LIMA}")
    expect(locate_panel_element(page, ".source-summary")).to_have_text("Checks against your sources.")
    submit_draft(page, DRAFT)
    expect(locate_panel_element(page, ".cove-outcome")).to_contain_text("Revised and verifiedThe draft had 1")
    expect(locate_panel_element(page, ".cove-outcome")).to_contain_text("Against the 1 source that you gave.")
    expect(locate_panel_element(page, ".cove-heading").last).to_have_text(
        "DraftScore 50% 1 supported 1 failed 1 skipped"
    )
    tops = [
        locate_panel_element(page, part).first.bounding_box()["y"]
        for part in (".cove-outcome", ".cove-answer", ".cove-segment")
    ]
    assert tops == sorted(tops)

    locate_panel_element(page, ".cove-refuted > summary").click()
    expect(locate_panel_element(page, "mark:visible")).to_have_text(["capital of Peru is Lima"])
    sides = locate_panel_element(page, ".cove-diff p")
    expect(sides).to_have_text(["The capital of Peru is Cusco.", LIMA])
    assert sides.first.bounding_box()["y"] == sides.last.bounding_box()["y"]


def test_uploads_become_sources_and_unreadable_files_are_reported(page):
    data_transfer = page.evaluate_handle(
        """text => {
            const data = new DataTransfer();
            data.items.add(new File([text], 'fr.md'));
            data.items.add(new File(Array(51).fill(new Blob([new ArrayBuffer(1e6)])), 'big.pdf'));
            return data;
        }""",
        f"\ufeff# France\r\n{FRANCE}",
    )
    page.get_by_label("Text to check").dispatch_event("drop", {"dataTransfer": data_transfer})
    expect(page.get_by_role("alert")).to_contain_text(re.compile("big.pdf.*51 MB.*50 MB"))
    choose_files(page, {"photo.png": b"\x89PNG\0", "pe.json": f'{{"fact": "{LIMA}"}}'.encode()})
    submit_draft(page, f"{FRANCE} {LIMA}")
    expect_status(page).to_have_text("Finished: unchanged and verified.")
    expect(locate_panel_element(page, "cite")).to_have_text(["[1] fr.md", "[2] pe.json"])
    expect(page.get_by_label("Text of the source").first).to_have_value(f"# France\n{FRANCE}")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("photo.png was not.*PDF"))

    page.get_by_role("button", name="Remove").first.click()
    expect(page.get_by_text("for an earlier input").first).to_be_visible()
    page.get_by_role("button", name="Check").click()
    expect_badges(page).to_have_text(["unsupported", "supported"])


def test_server_sources_are_described_and_html_escaped(page, model):
    documents = [
        Document(f"{format_fact(*key, value)} {MARKUP}", metadata={"source": f"javascript:alert(1)//{MARKUP}"})
        for key, value in FACTS.items()
    ]
    cove = ChainOfVerification(model, evidence=RunnableLambda(lambda _: documents), context=["A.", "B."])
    with serve_app(create_app(cove=cove)) as url:
        page.goto(url)
        expected = "the server's 2 documents and the server's search"
        expect(locate_panel_element(page, ".source-summary")).to_contain_text(expected)
        submit_draft(page, f"Enjoy 😀😀 {MARKUP}!\n\nThe capital of Peru is Cusco.")
        expect_status(page).to_contain_text("Finished")
        page.reload()
        expect(locate_panel_element(page, ".cove-outcome")).to_contain_text(expected)
        for part in (".cove-answer", ".cove-segment", "blockquote", "cite"):
            expect(locate_panel_element(page, part).first).to_contain_text(MARKUP)
        expect(page.locator("main :is(img, b, a)")).to_have_count(0)


def test_check_tab_does_not_reuse_query_from_ask_tab(page, model):
    page.get_by_role("tab", name="Ask").click()
    page.get_by_role("textbox", name="Question").fill("Name two capitals")
    page.keyboard.press("Enter")
    expect_status(page).to_contain_text("Finished")
    expect(locate_panel_element(page, ".cove-outcome")).to_contain_text("As an answer to “Name two capitals”")
    model.calls.clear()
    page.get_by_role("tab", name="Check").click()
    submit_draft(page, FRANCE)
    expect_status(page).to_have_text("Finished: unchanged and verified.")
    expect(locate_panel_element(page, ".cove-outcome")).not_to_contain_text("As an answer")
    assert model.calls and "two capitals" not in str(model.calls)


def test_blocked_model_shows_elapsed_time_and_wait_notice(page, model, monkeypatch):
    model.should_block = lambda *_: True
    page.clock.install()
    submit_draft(page, FRANCE)
    expect_badges(page).to_have_text(["pending"])
    page.clock.fast_forward(61_000)
    expect_status(page).to_have_text("Waiting for a reply…")
    expect(locate_panel_element(page, ".elapsed")).to_contain_text("1 min")

    for name in ("_SECONDS_BETWEEN_NOTICES", "_SECONDS_BETWEEN_LOGS"):
        monkeypatch.setattr(f"langchain_cove.runtime.retry.{name}", 0.1)
    submit_draft(page, LIMA)
    expect_status(page).to_have_text("Waiting: the model has not replied yet…")


def test_state_persists_across_reload_navigation_and_empty_submit(page, url):
    paste_source(page, f"{FRANCE} {LIMA}")
    submit_draft(page, DRAFT)
    expect_status(page).to_contain_text("Finished")
    for navigate in (page.reload, lambda: (page.goto(f"{url}/health"), page.go_back())):
        navigate()
        expect(page.get_by_label("Text to check")).to_have_value(DRAFT)
        expect(page.get_by_label("Text of the source")).to_have_value(f"{FRANCE} {LIMA}")
        expect(locate_panel_element(page, ".cove-answer")).to_have_text(VERIFIED)
        expect(locate_panel_element(page, ".outdated")).to_be_hidden()
    click_button(page, "Copy")
    assert read_clipboard(page) == VERIFIED

    submit_draft(page, " ")
    expect_visible_alert(page, "Paste the text to check.")
    expect(locate_panel_element(page, ".cove-answer")).to_have_text(VERIFIED)
    expect(locate_panel_element(page, ".outdated")).to_be_visible()


def test_reload_during_run_marks_pending_segments_unchecked(page, model):
    model.should_block = match_judge_prompt("Cusco")
    submit_draft(page, DRAFT)
    expect_badges(page).to_have_text(["supported", "pending", "skipped"])
    page.reload()
    expect_badges(page).to_have_text(["supported", "unchecked", "skipped"])
    expect(locate_panel_element(page, "h2")).to_have_text("Not finished")


def test_exceeding_storage_quota_shows_alert(page):
    page.get_by_label("Text to check").fill(DRAFT)
    paste_source(page, "x" * 20_000)
    page.evaluate("sessionStorage.setItem('other', 'x'.repeat(5 * 2 ** 20 - 10_000))")
    page.reload()
    expect(page.get_by_label("Text to check")).to_have_value(DRAFT)
    expect(page.get_by_role("alert")).to_contain_text("too large for the browser to keep")


def test_example_loses_no_input_after_typing_reloading_or_switching_tabs(page):
    page.get_by_label("Text to check").fill(DRAFT)
    paste_source(page, LIMA)
    click_button(page, "Load an example")
    expect(page.get_by_label("Text to check")).to_have_value(re.compile("tent"))
    expect(page.get_by_label("Text of the source")).to_have_count(2)
    page.get_by_label("Text to check").fill(FRANCE)
    page.get_by_role("tab", name="Rank").click()
    page.get_by_label("Items").fill("a\nb")
    click_button(page, "Load an example")
    page.reload()
    click_button(page, "Back to my input")
    expect(page.get_by_label("Items")).to_have_value("a\nb")
    page.get_by_role("tab", name="Ask").click()
    click_button(page, "Back to my input")
    expect(page.get_by_label("Text of the source")).to_have_value(LIMA)
    page.get_by_role("tab", name="Check").click()
    expect(page.get_by_label("Text to check")).to_have_value(DRAFT)
    click_button(page, "Load an example")
    expect(page.get_by_label("Text to check")).to_have_value(FRANCE)


def test_question_is_answered_from_files_with_page_numbers_and_damaged_file_is_in_view(page):
    writer, pdf = build_pdf(f"({FRANCE}) Tj"), io.BytesIO()
    writer.add_page(build_pdf(f"({LIMA}) Tj").pages[0])
    writer.write(pdf)
    page.set_viewport_size(MOBILE_VIEWPORT)
    page.get_by_role("tab", name="Ask").click()
    choose_files(page, {"bad.pdf": b"%PDF", "atlas.pdf": pdf.getvalue(), "a.md": b"A", "b.md": b"B", "c.md": b"C"})
    expect_visible_alert(page, "bad.pdf was not added")
    page.reload()
    page.get_by_role("textbox", name="Question").fill("Name two capitals")
    page.keyboard.press("Enter")
    expect(locate_panel_element(page, ".cove-answer")).to_have_text(VERIFIED)
    expect(locate_panel_element(page, ".cove-outcome")).to_contain_text("the 4 sources that you gave")
    expect(locate_panel_element(page, "cite")).to_contain_text(["[1] atlas.pdf, page 1", "[1] atlas.pdf, page 2"])


def test_source_names_stay_unique_after_a_removal(page):
    for text in "ab":
        paste_source(page, text)
    page.get_by_role("button", name="Remove").first.click()
    for text in "cd":
        paste_source(page, text)
    assert len({field.input_value() for field in page.get_by_label("Name of the source").all()}) == 3


def test_long_draft_shows_only_failed_rows_until_filter_is_cleared(page):
    paste_source(page, f"{FRANCE} {LIMA}")
    submit_draft(page, f"{FRANCE} " * 20 + DRAFT)
    expect_status(page).to_contain_text("Finished")
    expect(locate_panel_element(page, ".cove-segment:visible")).to_have_text([re.compile("Cusco")])
    page.get_by_label("Show only what failed").uncheck()
    expect(locate_panel_element(page, ".cove-segment:visible")).to_have_count(23)


@pytest.mark.parametrize(
    ("draft", "copy_button_count", "states"),
    [(LIMA, 0, ["unchecked"]), (f"{FRANCE} {LIMA}", 1, ["supported", "unchecked"])],
)
def test_parse_error_shows_user_facing_message(page, model, draft, copy_button_count, states):
    model.should_corrupt = match_judge_prompt("Lima")
    submit_draft(page, draft)
    expect_status(page).to_have_text("Finished: incomplete.")
    expect_badges(page).to_have_text(states)
    expect(page.get_by_role("button", name="Copy")).to_have_count(copy_button_count)
    locate_panel_element(page, ".cove-unchecked > summary").click()
    visible_text = locate_panel_element(page, ".result").inner_text()
    assert "did not reply in the expected format" in visible_text
    assert not re.search("Exception|Error|Score|oops", visible_text)


def test_api_key_and_connection_errors_show_user_facing_messages(page, model):
    expect(page.get_by_label("API key")).to_be_hidden()
    with serve_app(create_app(model, api_key="secret")) as url:
        page.set_viewport_size(MOBILE_VIEWPORT)
        page.goto(url)
        expect(page.get_by_label("API key")).to_be_visible()
        submit_draft(page, DRAFT)
        for message, next_key in [("Enter this", "“secret”"), ("curly quote", "guess"), ("is wrong", " secret ")]:
            expect_visible_alert(page, message)
            page.get_by_label("API key").fill(next_key)
            page.keyboard.press("Enter")
        expect_status(page).to_contain_text("Finished")
    submit_draft(page, DRAFT)
    expect_status(page).to_have_text("The server cannot be reached. Check that it is running, then try again.")
    expect(locate_panel_element(page, ".cove-answer")).to_have_text(VERIFIED)


@pytest.mark.parametrize(
    ("status_code", "body", "expected"),
    [
        (502, "<html>Bad Gateway</html>", "The server had an error. Try again."),
        (200, "event: metadata\ndata: {}\n\n", "The connection to the server was lost. Try again."),
    ],
)
def test_proxy_error_and_truncated_stream_show_messages_that_persist_across_reload(page, status_code, body, expected):
    page.route("**/page/cove", lambda route: route.fulfill(status=status_code, body=body))
    submit_draft(page, DRAFT)
    expect_status(page).to_have_text(expected)
    page.reload()
    expect_status(page).to_have_text(expected)


def test_copy_works_without_clipboard_api_or_recent_builtins(page):
    page.add_init_script("""
        delete Map.groupBy; delete Object.groupBy; delete Array.prototype.toReversed; delete Promise.withResolvers;
        window.realClipboard = navigator.clipboard; delete Navigator.prototype.clipboard;""")
    page.reload()
    submit_draft(page, f"{FRANCE}\n\n{LIMA}")
    click_button(page, "Copy")
    assert read_clipboard(page) == f"{FRANCE}\n\n{LIMA}"


def test_page_supports_keyboard_only_navigation(page):
    def press_keys(*names):
        for name in names:
            page.keyboard.press(name)

    page.keyboard.insert_text(DRAFT)
    press_keys(*["Tab"] * 4, "Enter")
    expect_status(page).to_contain_text("Finished")
    press_keys("Tab", "Enter")
    assert read_clipboard(page) == VERIFIED
    press_keys("Tab")
    expect(page.get_by_role("region", name="Answer")).to_be_focused()
    press_keys("Tab", "Enter")
    expect(page.get_by_text("What is the capital of France?")).to_be_visible()

    press_keys(*["Shift+Tab"] * 9, "End", "Tab", "Tab")
    page.keyboard.insert_text("Smallest first")
    press_keys("Tab")
    page.keyboard.insert_text("3\n\n<b>1\n2\n2")
    press_keys("Control+Enter")
    expect_status(page).to_have_text("Finished.")
    expect(locate_panel_element(page, ".cove-entry")).to_have_text(["1 <b>1", "2 2 tied", "2 2 tied", "4 3"])
    press_keys("Tab", "Tab", "Enter")
    assert read_clipboard(page) == "1. <b>1\n2. 2\n2. 2\n4. 3"


def test_partially_failed_ranking_shows_warning_first(page, model):
    model.should_corrupt = lambda *_: len(model.calls) > 3
    submit_ranking(page, make_numbers(60))
    expect_status(page).to_have_text("Finished: incomplete.")
    expect(locate_panel_element(page, ".cove > :first-child")).to_contain_text("Do not rely on this order.")
    expect(locate_panel_element(page, ".cove-outcome")).to_be_in_viewport()
    expect(locate_panel_element(page, ".cove")).not_to_contain_text("agreement")


def test_fewer_than_two_items_are_not_sent(page, model):
    for items in ([], ["7"]):
        submit_ranking(page, items)
        expect_visible_alert(page, "Give two items or more, one on each line.")
        expect(page.get_by_label("Items")).to_be_focused()
    assert not model.calls


def test_mobile_viewport_fits_heatmap_and_preserves_scroll_and_focus(page, model):
    page.set_viewport_size(MOBILE_VIEWPORT)
    model.should_block = lambda *_: len(model.calls) > 1
    submit_ranking(page, make_numbers(20))
    row = locate_panel_element(page, ".cove-item").filter(has=page.locator("bdi", has_text="12"))
    row.locator("summary").click()
    initial_y = row.bounding_box()["y"]
    model.unblocked.set()
    expect_status(page).to_have_text("Finished.")
    expect(locate_panel_element(page, ".cove-item[open] > summary")).to_be_focused()
    expect(row.locator(".cove-heatmap > span").nth(19)).to_be_in_viewport(ratio=0.9)
    assert abs(row.bounding_box()["y"] - initial_y) < 2 and not has_horizontal_overflow(page)


def test_mobile_dark_mode_scrolls_to_outcome_without_overflow(page):
    page.set_viewport_size(MOBILE_VIEWPORT)
    page.emulate_media(color_scheme="dark")
    paste_source(page, f"{FRANCE} {LIMA} {'y' * 200}")
    submit_draft(page, f"{DRAFT}\n\n```\n{'x' * 200}\n```")
    expect_status(page).to_contain_text("Finished")
    expect(locate_panel_element(page, ".cove-outcome")).to_be_in_viewport(ratio=1)
    locate_panel_element(page, ".cove-refuted > summary").click()
    assert not has_horizontal_overflow(page)
    colours = locate_panel_element(page, ".result").evaluate(
        "e => [getComputedStyle(e).color, getComputedStyle(e).backgroundColor]"
    )
    text, background = ([int(level) for level in re.findall(r"\d+", colour)] for colour in colours)
    assert min(text) > 200 and max(background) < 50
