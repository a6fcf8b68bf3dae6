from tests.cli.test_verify import LIMA, PARIS, invoke_cove
from tests.fakes.website import serve_website


def test_check_fetches_cited_pages_only_with_the_flag(tmp_path):
    (tmp_path / "france.md").write_text(PARIS)
    with serve_website() as website:
        text = f"{LIMA} [1]\n\n{PARIS}\n\n[1] {website.add_page('/peru', LIMA)}"
        result = invoke_cove("check", "-", text=text)
        assert result.exit_code == 3 and "--cited-pages" in result.output and website.paths == []
        assert invoke_cove("check", "-", "--cited-pages", text=text).exit_code == 1
        assert invoke_cove("check", "-", "--cited-pages", "--evidence", str(tmp_path), text=text).exit_code == 0
