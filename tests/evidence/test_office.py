import io

import docx
import openpyxl
import pptx
import pytest
from docx.enum.style import WD_STYLE_TYPE
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.styles import Font
from openpyxl.worksheet.table import Table

from langchain_cove import InputError
from langchain_cove.evidence.loaders.files import read_content
from langchain_cove.evidence.passages import split_passages

WORD_NAMESPACES = nsdecls("w", "m")
MC = 'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
POWER = "<m:oMath><m:sSup><m:e><m:r><m:t>10</m:t></m:r></m:e><m:sup><m:r><m:t>6</m:t></m:r></m:sup></m:sSup></m:oMath>"
HALF = "<m:oMath><m:f><m:num><m:r><m:t>a+b</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den></m:f></m:oMath>"
CLAUSE_LEVELS = [(4, "decimal", "%1."), (1, "decimal", "%1.%2"), (1, "lowerLetter", "(%3)"), (4, "upperRoman", "%4)")]


def read_text(document, suffix):
    document.save(stream := io.BytesIO())
    return read_content(stream.getvalue(), suffix, "a")[0].text


def build_run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def build_field(code, result="", data=""):
    begin = f'<w:r><w:fldChar w:fldCharType="begin"><w:ffData>{data}</w:ffData></w:fldChar></w:r>'
    separate, end = (f'<w:r><w:fldChar w:fldCharType="{name}"/></w:r>' for name in ("separate", "end"))
    code = code if code.startswith("<") else f"<w:r><w:instrText>{code}</w:instrText></w:r>"
    return begin + code + (separate + build_run(result) if result else "") + end


def build_clause(level, instance_id=90, properties=""):
    numbering = f'<w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="{instance_id}"/></w:numPr>'
    return f"<w:pPr>{numbering}<w:rPr>{properties}</w:rPr></w:pPr>{build_run('X', properties)}"


def read_paragraphs(*paragraphs):
    """Read a Word document with `paragraphs`. Lists 90 and 91 share `CLAUSE_LEVELS`, and 92 restarts them."""
    document = docx.Document()
    document.styles.add_style("Secret", WD_STYLE_TYPE.CHARACTER).font.hidden = True
    document.styles.add_style("Repealed", WD_STYLE_TYPE.PARAGRAPH).font.double_strike = True
    document.styles.add_style("Derived", WD_STYLE_TYPE.PARAGRAPH).base_style = document.styles["Repealed"]
    heading_numbering = document.styles["Heading 2"].element.get_or_add_pPr().get_or_add_numPr()
    heading_numbering.get_or_add_numId().val, heading_numbering.get_or_add_ilvl().val = 90, 1
    levels = "".join(
        f'<w:lvl w:ilvl="{index}"><w:start w:val="{start}"/><w:numFmt w:val="{name}"/>'
        f'<w:lvlText w:val="{text}"/></w:lvl>'
        for index, (start, name, text) in enumerate(CLAUSE_LEVELS)
    )
    numbering = document.part.numbering_part.element
    numbering.insert(0, parse_xml(f'<w:abstractNum {WORD_NAMESPACES} w:abstractNumId="90">{levels}</w:abstractNum>'))
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="1"/></w:lvlOverride>'
    for instance_id, override in ((90, ""), (91, ""), (92, restart)):
        body = f'<w:abstractNumId w:val="90"/>{override}'
        numbering.append(parse_xml(f'<w:num {WORD_NAMESPACES} w:numId="{instance_id}">{body}</w:num>'))
    for paragraph in paragraphs:
        document.element.body.insert(-1, parse_xml(f"<w:p {WORD_NAMESPACES}>{paragraph}</w:p>"))
    return read_text(document, ".docx").split("\n\n")


@pytest.mark.parametrize(
    ("clauses", "labels"),
    [
        ([(0,), (1,), (1,), (2,), (2,), (3,), (0,), (1,), (2,)], "4. 4.1 4.2 (a) (b) IV) 5. 5.1 (a)"),
        ([(0,), (0, 91), (0, 92), (0, 92)], "4. 5. 1. 2."),
        ([(0,), (2,), (1,)], "4. (a) 4.2"),  # a skipped level counts
        ([(0,), (0, 90, "<w:vanish/>"), (0,)], "4. 5."),
    ],
)
def test_word_clauses_have_their_displayed_numbers(clauses, labels):
    assert read_paragraphs(*(build_clause(*clause) for clause in clauses)) == [f"{label} X" for label in labels.split()]


def test_word_numbering_comes_from_styles_and_skips_deleted_paragraphs():
    heading = f'<w:pPr><w:pStyle w:val="Heading2"/></w:pPr>{build_run("Fees")}'
    deleted = '<w:pPr><w:pStyle w:val="Heading2"/><w:rPr><w:del/></w:rPr></w:pPr>'
    assert read_paragraphs(heading, deleted, build_run("Text"), heading) == ["## 4.1 Fees", "Text", "## 4.2 Fees"]


@pytest.mark.parametrize(
    ("paragraph", "expected"),
    [
        (build_run("$45") + build_run("2", '<w:vertAlign w:val="superscript"/>'), "$45^2^"),
        (build_run("$45") + build_run("2", '<w:position w:val="8"/>'), "$45^2^"),
        (build_run("Raised line", '<w:position w:val="8"/>'), "Raised line"),
        (build_run("CO") + build_run("2", '<w:vertAlign w:val="subscript"/>'), "CO₂"),
        (build_run("90 ", "<w:dstrike/>") + build_run("days", "<w:strike/>") + build_run(" 30"), "~~90 days~~ 30"),
        (
            '<w:pPr><w:pStyle w:val="Derived"/></w:pPr>' + build_run("90") + build_run(" 30", '<w:dstrike w:val="0"/>'),
            "~~90~~ 30",
        ),
        (build_run("$5") + build_run("0", "<w:vanish/>") + build_run("0", '<w:rStyle w:val="Secret"/>'), "$5"),
        (build_run("Due on ") + f'<w:fldSimple w:instr="DATE">{build_run("1 May")}</w:fldSimple>', "Due on 1 May"),
        (build_field(build_field("MERGEFIELD plan", "7"), "Pro"), "Pro"),
        (build_field("FORMCHECKBOX", data="<w:checkBox><w:checked/></w:checkBox>") + build_run("Paid"), "[x] Paid"),
        (
            build_field(
                "FORMDROPDOWN",
                data='<w:ddList><w:result w:val="1"/><w:listEntry w:val="Basic"/><w:listEntry w:val="Pro"/></w:ddList>',
            ),
            "Pro",
        ),
        (build_run("5") + '<w:r><w:br w:type="page"/></w:r>' + build_run("30"), "5  \n30"),
        (POWER, "10^6^"),
        (f"<m:oMathPara>{HALF}</m:oMathPara>", "((a+b)/2)"),
    ],
)
def test_word_text_is_read_as_displayed(paragraph, expected):
    assert read_paragraphs(paragraph) == [expected]


def build_slide_run(text, attributes=""):
    return f"<a:r><a:rPr {attributes}/><a:t>{text}</a:t></a:r>"


def build_shape(*paragraphs, attributes=""):
    body = "".join(f"<a:p>{paragraph}</a:p>" for paragraph in paragraphs)
    identity = f'<p:nvSpPr><p:cNvPr id="9" name="" {attributes}/><p:cNvSpPr/><p:nvPr/></p:nvSpPr>'
    return f"<p:sp>{identity}<p:spPr/><p:txBody><a:bodyPr/>{body}</p:txBody></p:sp>"


def build_alternatives(choice, fallback):
    branches = f'<mc:Choice Requires="a14">{choice}</mc:Choice><mc:Fallback>{fallback}</mc:Fallback>'
    return f"<mc:AlternateContent {MC}>{branches}</mc:AlternateContent>"


LETTERED = '<a:pPr><a:buAutoNum type="alphaLcParenR" startAt="3"/></a:pPr>' + build_slide_run("Step")
SLIDE_MATH = f'<m xmlns="http://schemas.microsoft.com/office/drawing/2010/main" {nsdecls("m")}>{POWER}</m>'


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        (build_shape(build_slide_run("$45") + build_slide_run("2", 'baseline="30000"')), "$45^2^"),
        (build_shape(build_slide_run("CO") + build_slide_run("2", 'baseline="-25000"')), "CO₂"),
        (build_shape(build_slide_run("9", 'strike="dblStrike"') + build_slide_run("5", 'strike="noStrike"')), "~~9~~5"),
        (build_shape(LETTERED, LETTERED, build_slide_run("Or"), LETTERED), "c) Step\nd) Step\nOr\nc) Step"),
        (build_shape(build_slide_run("Old"), attributes='hidden="1"') + build_shape(build_slide_run("New")), "New"),
        (build_alternatives(build_shape(build_slide_run("Up to ") + SLIDE_MATH), build_shape("")), "Up to 10^6^"),
        (build_alternatives("<p:contentPart/>", "") + build_shape(build_slide_run("Ink")), "Ink"),
    ],
)
def test_slide_text_is_read_as_displayed(shapes, expected):
    deck = pptx.Presentation()
    tree = deck.slides.add_slide(deck.slide_layouts[6]).shapes.element
    tree.extend(pptx.oxml.parse_xml(f"<p:spTree {pptx.oxml.ns.nsdecls('p', 'a')}>{shapes}</p:spTree>"))
    assert read_text(deck, ".pptx") == expected


def build_workbook(rows):
    """`rows` has a semicolon between rows and a comma between cells."""
    book = openpyxl.Workbook()
    for row in rows.split(";"):
        book.active.append([cell or None for cell in row.split(",")])
    return book


def read_tables(book):
    """Return the heading and header of each passage."""
    passages = split_passages(read_text(book, ".xlsx"))
    return [(label.removeprefix("Sheet: "), text[text.index("|") :].partition("\n")[0]) for text, label in passages]


@pytest.mark.parametrize(
    "rows",
    [
        "Prices;Item,Price;Tent,120;;Shipping;Zone,Days;EU,3",
        "Prices;;Item,Price;Tent,120;Excludes tax;;;Shipping;;Zone,Days;EU,3",
        "Prices;Item,Price;Tent,120;Shipping;Zone,Days;EU,three",
        "Prices,,,Shipping;Item,Price,,Zone,Days;Tent,120,,EU,3;Mat,20",
    ],
)
def test_each_table_on_a_sheet_has_its_own_title_and_header(rows):
    assert read_tables(build_workbook(rows)) == [("Prices", "| Item | Price |"), ("Shipping", "| Zone | Days |")]


@pytest.mark.parametrize("is_declared", [False, True])
def test_bold_or_declared_header_starts_a_table_of_text(is_declared):
    book = build_workbook("Name,Role;Ada,Chair;;Office,City;North,Oslo")
    if is_declared:
        book.active.add_table(Table(displayName="Offices", ref="A4:B5"))
    else:
        book.active["A4"].font = book.active["B4"].font = Font(bold=True)
    assert read_tables(book) == [("Table 1", "| Name | Role |"), ("Table 2", "| Office | City |")]


@pytest.mark.parametrize(
    "rows",
    [
        "Item,2024,2025;Sales,5,6;;Costs;Rent,1,2;Pay,2,2;;Total,2,2",
        "Item,2024,2025;Sales,5,6;;Rent,n/a,n/a;Pay,2,2",
        "Name,Role;Ada,Chair;;Staff;Bo,Clerk;Cy,Clerk",
        "Item,Q1,Q2,,Q3,Q4;Tent,1,2,,3,4;Mat,5,6,,7,8",
        "Name,Role,,Office,City;Ada,Chair,,North,Oslo",
    ],
)
def test_empty_rows_and_columns_inside_a_table_do_not_split_it(rows):
    assert [label for label, _ in read_tables(build_workbook(rows))] == ["Sheet"]


def test_distant_cells_do_not_count_toward_the_cell_limit():
    book = build_workbook("Item,Price;Tent,120")
    book.active["XFD1048576"].font = Font(bold=True)
    book.active["Z1048575"] = "End"
    assert "| Tent | 120 |" in read_text(book, ".xlsx")


def test_merged_range_over_the_cell_limit_is_rejected_before_loading():
    book = build_workbook("Item")
    book.active.merged_cells.add("A1:XFD1048576")
    with pytest.raises(InputError, match="5,000,000 cells"):
        read_text(book, ".xlsx")


def test_cell_text_keeps_superscripts_and_strikethrough():
    book = build_workbook("New,Old")
    book.active.append([CellRichText("$45", TextBlock(InlineFont(vertAlign="superscript"), "2")), 60])
    book.active["B2"].font = Font(strike=True)
    assert read_text(book, ".xlsx").endswith("| $45^2^ | ~~60~~ |")
