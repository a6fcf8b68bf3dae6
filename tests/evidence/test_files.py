import datetime
import io
import json
import sys
import zipfile

import docx
import openpyxl
import pptx
import pytest
from pptx.chart.data import CategoryChartData, XyChartData
from pptx.enum.chart import XL_CHART_TYPE

from langchain_cove import FolderEvidence, InputError, SetupError
from langchain_cove.evidence.loaders import files, office
from langchain_cove.evidence.loaders.files import read_file

PLANS = "| Region | Plan | Price |\n| --- | --- | --- |\n| EU | Basic | 5 |\n| EU | Pro | 9 |"
ROWS = [["Region", "Plan", "Price"], ["EU", "Basic", "5"], ["", "Pro", "9"]]


def read_parts(path, content=None):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return {part.source: part.text for part in read_file(path, path.name)}


def fill_table(table):
    """Write `ROWS` to `table`, and merge the two data cells of the first column."""
    for top, row in enumerate(ROWS):
        for left, text in enumerate(row):
            table.cell(top, left).text = text
    table.cell(1, 0).merge(table.cell(2, 0))


def test_html_keeps_text_and_structure_and_drops_scripts_and_inline_markup(tmp_path):
    page = """<html><head><meta charset="windows-1252"><title>Café</title><style>p {}</style></head>
    <script>track()</script><h2>Rules</h2><p>Returns take <b>30 days</b>, see <a href="/r">form_a</a>.
    <p>Up to 10<sup>3</sup> items for <del>€9</del> €5<ul><li>One<li>Two</ul>
    <table><caption>Plans</caption><tr><th>Region<th>Plan<th>Price
    <tr><td rowspan=2>EU<td>Basic<td>5<tr><td><p>Pro</p><td>9</table>"""
    assert read_parts(tmp_path / "a.html", page.encode("cp1252")) == {
        "a.html": "# Café\n\n## Rules\n\nReturns take 30 days, see form_a.\n\nUp to 10^3^ items for ~~€9~~ €5\n\n"
        f"* One\n* Two\n\nPlans\n\n{PLANS}"
    }


@pytest.mark.parametrize(
    ("second_row", "header"),
    [("<td>2024<td>2025", "| Plan | Price: 2024 | Price: 2025 |"), ("<td>$4<td>5", "| Plan | Price | Price |")],
)
def test_two_row_header_is_merged(tmp_path, second_row, header):
    page = f"<table><tr><td rowspan=2>Plan<td colspan=2>Price<tr>{second_row}<tr><td>Pro<td>8<td>9</table>"
    assert read_parts(tmp_path / "a.html", page)["a.html"].startswith(f"{header}\n| ---")


def test_layout_table_is_read_as_text(tmp_path):
    page = "<table><tr><td>Menu</td><td><h1>Shop</h1><p>Open daily.</p></td></tr></table>"
    assert read_parts(tmp_path / "a.htm", page) == {"a.htm": "Menu\n\n# Shop\n\nOpen daily."}


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<header>Room 5</header><main>30 days</main>", "Room 5\n\n30 days"),
        ("<details><summary>Fee 1</summary>20 euros</details>", "Fee 1\n\n20 euros"),
        ("<svg><title>Icon</title></svg><p>Open <img alt='A shop'>", "Open"),
        ("<p>Press <button>Save</button> twice.", "Press Save twice."),
        ("10<sup>-<i>6</i></sup> CO<sub>2</sub> V<sub>max</sub> 1<sup>st</sup>", "10^-6^ CO₂ V_{max} 1st"),
        ("<style>.c3 {vertical-align: super}</style>$45<span class=c3>2</span>", "$45^2^"),
        ("<strike>No <b>fee</b><sup>1</sup></strike> $5", "~~No fee^1^~~ $5"),
        ("<p style='TEXT-DECORATION: red line-through'>One. Two<br>Three", "~~One.~~ ~~Two~~  \n~~Three~~"),
        ("<del><p>One</p><ul><li>Two</ul></del>", "~~One~~\n\n* ~~Two~~"),
        ("<span class='text-sm line-through'>$9</span> $5", "~~$9~~ $5"),
        (
            "<style>p.new {text-decoration: none} a::after, p {text-decoration-line: line-through}"
            "@media print {.new {text-decoration: line-through}}</style><p>$9<p class=new>$5",
            "~~$9~~\n\n$5",
        ),
        ("<table><tr><td>A<tr style='text-decoration: line-through'><td>1</table>", "| A |\n| --- |\n| ~~1~~ |"),
        ("<input type=checkbox checked>Insured<input type=radio>Smoker", "[x] Insured [ ] Smoker"),
        ("Name:<input value=Ada><input type=hidden value=token><input type=password value=secret>", "Name: Ada"),
        ("<select><option>Basic<option selected>Pro</select>", "[ ] Basic\n\n[x] Pro"),
        ("<ol type=a start=3><li>Ask<li value=7><p>Wait</ol>", "c. Ask\n\ng. Wait"),
        ("<ol reversed><li>Silver<li>Gold</ol>", "2. Silver\n\n1. Gold"),
        ("<title>Home</title><h1>Shop</h1>", "# Shop"),
        ("<table><tr><td>Menu<td><table><tr><td>A<tr><td>1</table></table>", "Menu\n\n| A |\n| --- |\n| 1 |"),
        ("<table><tr><th><h3>Pro</h3><tr><td><img alt='Yes'></table>", "| Pro |\n| --- |\n| Yes |"),
    ],
)
def test_html_is_converted_to_its_visible_text(tmp_path, page, text):
    assert read_parts(tmp_path / "a.html", page) == {"a.html": text}


def test_each_passage_of_a_long_struck_paragraph_is_marked(tmp_path):
    (tmp_path / "terms.html").write_text(f"<s>{'Refunds take 90 days. ' * 60}</s>")
    bodies = [result.page_content.removeprefix("terms\n") for result in FolderEvidence(tmp_path).invoke("refunds")]
    assert len(bodies) > 1 and all(body.startswith("~~") and body.endswith("~~") for body in bodies)


def test_only_css_rules_for_classes_in_use_count_toward_the_limit(tmp_path):
    sheet = "<style>" + "".join(f".c{index} {{text-decoration: line-through}}" for index in range(1100)) + "</style>"
    assert read_parts(tmp_path / "a.html", sheet + "<p class=c1>Old" + "<hr>" * 1100)["a.html"].startswith("~~Old~~")
    with pytest.raises(InputError, match="selector matches"):
        read_parts(tmp_path / "a.html", sheet + "".join(f"<p class=c{index}>Old" for index in range(1100)))


def test_word_file_keeps_headings_lists_and_merged_cells(tmp_path):
    document = docx.Document()
    document.add_heading("Handbook", 0)
    document.add_heading("Leave", 2)
    document.add_paragraph("Staff get ").add_run("25 days").bold = True
    document.add_picture(io.BytesIO(b"GIF89a\1\0\1\0" + bytes(32)))
    for step in ("Ask", "Wait"):
        document.add_paragraph(step, "List Number")
    fill_table(document.add_table(3, 3))
    document.save(tmp_path / "a.docx")
    text = f"# Handbook\n\n## Leave\n\nStaff get 25 days\n\n1. Ask\n\n2. Wait\n\n{PLANS}"
    assert read_parts(tmp_path / "a.docx") == {"a.docx": text}


def test_visible_slides_become_sources_with_tables_charts_and_notes(tmp_path):
    deck, data = pptx.Presentation(), CategoryChartData()
    first, hidden, last = (deck.slides.add_slide(deck.slide_layouts[5]) for _ in range(3))
    first.shapes.title.text, hidden.shapes.title.text = "Plans", "Old plans"
    hidden.element.set("show", "0")
    fill_table(first.shapes.add_table(3, 3, 0, 0, 99, 99).table)
    first.notes_slide.notes_text_frame.text = "Prices rise in May."
    data.categories = ["Q1", "Q2"]
    data.add_series("Sales", [1.5, 2])
    last.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 50, 99, 99, data)
    last.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "In millions"
    deck.save(tmp_path / "a.pptx")
    assert read_parts(tmp_path / "a.pptx") == {
        "a.pptx#slide=1": f"## Plans\n\n{PLANS}\n\nPrices rise in May.",
        "a.pptx#slide=3": "In millions\n\n|  | Q1 | Q2 |\n| --- | --- | --- |\n| Sales | 1.5 | 2 |",
    }


def test_chart_values_use_their_number_format_for_any_chart_type(tmp_path):
    deck, shares, points = pptx.Presentation(), CategoryChartData(number_format="0%"), XyChartData()
    shapes = deck.slides.add_slide(deck.slide_layouts[6]).shapes
    shares.categories = [datetime.date(2025, month, 1) for month in (1, 2, 3)]
    shares.add_series("Share", ["#N/A", None, 0.75])
    chart = shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 9, 9, shares).chart
    chart.chart_title.text_frame.text = "Market"
    pie = chart.element.find(".//{*}pieChart")
    pie.tag = pie.tag.replace("pie", "pie3D")
    points.add_series("Speed").add_data_point(3, 4.5)
    shapes.add_chart(XL_CHART_TYPE.XY_SCATTER, 0, 50, 9, 9, points)
    deck.save(tmp_path / "a.pptx")
    assert read_parts(tmp_path / "a.pptx")["a.pptx#slide=1"].split("\n\n") == [
        "Market",
        "|  | 2025-01-01 | 2025-02-01 | 2025-03-01 |\n| --- | --- | --- | --- |\n| Share | #N/A |  | 75% |",
        "|  | 3 |\n| --- | --- |\n| Speed | 4.5 |",
    ]


def test_visible_sheets_become_sources_with_detected_headers(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Prices 2025")
    for row in [["Price list"], [], *ROWS]:
        sheet.append([None, *row])
    sheet.merge_cells("B1:D1")
    sheet.merge_cells("B4:B5")
    book.copy_worksheet(sheet).sheet_state = "hidden"
    book.save(tmp_path / "a.xlsx")
    assert read_parts(tmp_path / "a.xlsx") == {"a.xlsx#sheet=Prices 2025": f"## Prices 2025\n\nPrice list\n\n{PLANS}"}


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (0.07, "0%", "7%"),
        (7, '0"%"', "7 %"),
        (1234567.891, "General", "1234567.891"),
        (0.1 + 0.2, "0.00", "0.3"),
        (1e-7, "General", "0.0000001"),
        (501, "00000", "00501"),
        (21345678, "00000\\-0000", "02134-5678"),
        (9.5, "#,##0.00\\ [$€-407]", "9.5 €"),
        (-9.5, '_("$"* #,##0.00_);[Red]\\(#,##0.00\\)', "-9.5 $"),
        (12, '0.0" kg"', "12 kg"),
        ("unknown", '0.0" kg"', "unknown"),
        (2500000, '0.0,,"M"', "2.5 M"),
        (2500400, "#,##0,", "2500.4"),
        (-500, '0" CR";0" DR"', "500 DR"),
        (500, '0" CR";0" DR"', "500 CR"),
        (0, '"Yes";"Yes";"No"', "No"),
        (1, '"Yes";"Yes";"No"', "Yes"),
        (-3, "0;[Red]0", "-3"),
        (-3, '0" kg";(0" kg")', "-3 kg"),
        (-3, '0" days";-0" day"', "-3 day"),
        (-0.07, "▲0%;▼0%", "▼7%"),
        (0, '"$"0;("$"0);"$"* "-"??', "0 $"),
        (0, '0;-0;"n/a; none"', "n/a; none"),
        (1500, '[>=1000]0.0,"K";0" units"', "1.5 K"),
        (-15, '[>=1000]0.0,"K";0" units"', "-15 units"),
        (-5, '[<0]0" owed";0" paid"', "5 owed"),
        (5, '[<0]0" owed";0" paid"', "5 paid"),
        ("abc", '0;0;0;"Ref "@', "Ref abc"),
        (12, "@", "12"),
        (45, '"INV-"0000', "INV-0045"),
        (5551234567, "(000) 000-0000", "(555) 123-4567"),
        (1.5, "# ?/?", "1.5"),
        (3, "# ?/8", "3"),
        (12345, "0.00E+00", "12345"),
        (1.5, "[h]:mm", "36:00:00"),
        (datetime.date(2025, 3, 1), "mmm yyyy", "2025-03"),
        (datetime.date(2025, 3, 1), "mm-dd-yy", "2025-03-01"),
        ("a | b\nc", "General", "a \\| b c"),
    ],
)
def test_cell_value_uses_its_number_format(tmp_path, value, number_format, expected):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"] = "Value", value
    book.active["A2"].number_format = number_format
    book.save(tmp_path / "a.xlsx")
    assert read_parts(tmp_path / "a.xlsx")["a.xlsx#sheet=Sheet"].endswith(f"\n| {expected} |")


@pytest.mark.parametrize(
    "content",
    [
        "Region,Plan,Price\nEU,Basic,5\nEU,Pro,9\n",
        '\ufeffsep=;\r\nRegion;Plan;Price;\r\n"EU";Basic;5;\r\n;;;\r\nEU;Pro;9;',
        "Region\tPlan\tPrice\rEU\tBasic\t5\rEU\tPro\t9",
    ],
)
def test_csv_dialects_produce_the_same_table(tmp_path, content):
    assert read_parts(tmp_path / "a.csv", content) == {"a.csv": PLANS}


@pytest.mark.parametrize(
    ("content", "expected_prefix"),
    [
        ("Q,A\nHours,9\nPay,cash, card, cheque, wire\n", "| Q | A |"),
        (",2024,,2025,\nItem,H1,H2,H1,H2\nTent,1,2,3,4\n", "| Item | 2024: H1 | 2024: H2 | 2025: H1 | 2025: H2 |"),
        ("Item,Price\nTent,1,200\nMat,20\n", "| Item | Price |\n| --- | --- |\n| Tent,1,200 |  |\n| Mat | 20 |"),
        (",price\nApple,5\nPear,7\n", "|  | price |"),
        ("Prices\n\n\n\nItem,Price\n\nApple,5\n", "Prices\n\n| Item | Price |"),
    ],
)
def test_csv_header_is_detected(tmp_path, content, expected_prefix):
    assert read_parts(tmp_path / "a.csv", content)["a.csv"].startswith(expected_prefix)


@pytest.mark.parametrize(
    ("row", "name"), [('"Big" tent,2m,120', "Big tent"), ('"Big, red" tent,"2m" ,120', "Big, red tent")]
)
def test_csv_row_with_a_stray_quote_keeps_its_cells(tmp_path, row, name):
    text = read_parts(tmp_path / "a.csv", f"Item,Size,Price\n{row}\nMat,1m,20\n")["a.csv"]
    assert text.splitlines()[2:] == [f"| {name} | 2m | 120 |", "| Mat | 1m | 20 |"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-8"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Łódź\r\nOpen"),
        ("a.tsv", "City\tFee\r\nŁódź\t5\r\n"),
        ("a.json", '{"city": "Łódź"}'),
        ("a.jsonl", '{"city": "Łódź"}\r\n'),
        ("a.html", '<meta charset="utf-8"><p>Łódź'),
    ],
)
def test_bom_selects_the_encoding(tmp_path, name, content, encoding):
    expected = read_parts(tmp_path / name, content)
    assert "Łódź" in expected[name]
    assert read_parts(tmp_path / name, f"\ufeff{content}".encode(encoding)) == expected


def test_passage_of_a_long_json_record_includes_the_record_name(tmp_path):
    plans = [{"id": 7, "name": name, "about": "A plan. " * 200, "limits": {"seats": 3}} for name in ("Basic", "Pro")]
    (tmp_path / "shop.json").write_text(
        json.dumps({"plans": plans}).replace(": 3}}]", ': 1.50, "tags": [true, null]}}]')
    )
    top_result = FolderEvidence(tmp_path).invoke("seats in Pro")[0]
    assert top_result.page_content == "shop: plans > Pro > limits\n- seats: 1.50\n- tags: true; null"


@pytest.mark.parametrize(("content", "text"), [('"Open daily."', "Open daily."), ("[[1, 2], 3]", "- 1: 1; 2\n- 2: 3")])
def test_json_scalars_and_arrays_are_read(tmp_path, content, text):
    assert read_parts(tmp_path / "a.json", content) == {"a.json": text}


def test_json_lines_are_read_as_records(tmp_path):
    assert read_parts(tmp_path / "a.jsonl", '{"q": "Hours?", "a": "9 to 5"}\n\n{"n": 1}\n') == {
        "a.jsonl": "## Hours?\n- q: Hours?\n- a: 9 to 5\n\n## 2\n- n: 1"
    }


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.docx", b"\xd0\xcf\x11\xe0", "password-protected, or in an older Office format"),
        ("a.xlsx", b"PK\x05\x06" + bytes(18), "damaged, or not what its name says"),
        ("a.pdf", b"%PDF-", "damaged"),
        ("a.json", b'{"a":\n}', "line 2 is not JSON"),
        ("a.jsonl", b"{}\n\n{", "line 3 is not JSON"),
        ("a.csv", b'a,b\n1,"2\n3,4\n', "quote that opens on line 2"),
        ("a.csv", b'a,b\n"Big tent,2', "quote that opens on line 2"),
        ("a.txt", "Open".encode("utf-16")[:-1], "not UTF-16LE"),
        ("a.csv", "a,b".encode("utf-16-le"), "not UTF-8"),
        ("a.html", b"<script>app()</script>", "holds no text"),
        ("a.csv", b"", "holds no text"),
        ("a.jsonl", b"\n", "holds no text"),
        ("a.txt", b"Open\0", "contains a NUL"),
    ],
)
def test_unreadable_file_is_reported_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / "good.md").write_text("Open daily.")
    (tmp_path / name).write_bytes(content)
    assert cause in FolderEvidence(tmp_path).unread[name]


@pytest.mark.parametrize(("part", "limit"), [("word/document.xml", 100), ("word/media/image.bmp", 900)])
def test_archive_over_uncompressed_size_limit_is_rejected(tmp_path, monkeypatch, part, limit):
    monkeypatch.setattr(office, "MAX_XML_BYTES", 100)
    monkeypatch.setattr(office, "MAX_UNPACKED_BYTES", 900)
    with zipfile.ZipFile(tmp_path / "a.docx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(part, " " * (limit + 1))
    with pytest.raises(InputError, match=f"to more than the limit of {limit} bytes"):
        read_parts(tmp_path / "a.docx")


def test_file_over_size_limit_is_rejected_not_truncated(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 3)
    with pytest.raises(InputError, match="larger than the limit of 3 bytes"):
        read_parts(tmp_path / "a.txt", "Open daily.")


def test_sheet_over_cell_limit_is_rejected_before_iteration(tmp_path):
    book = openpyxl.Workbook()
    for index in range(1, 2300):
        book.active.cell(index, index, 1)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="exceeds the limit of 5,000,000 cells"):
        read_parts(tmp_path / "a.xlsx")


def test_missing_extra_raises_setup_error(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "markdownify", None)
    monkeypatch.delitem(sys.modules, "langchain_cove.evidence.loaders.webpages", raising=False)
    with pytest.raises(SetupError, match=r"install the extra langchain-cove\[files\]"):
        read_parts(tmp_path / "a.html", "<p>Hi")
