import io
from concurrent.futures import ThreadPoolExecutor

import pytest
from pypdf import PdfWriter, Transformation
from pypdf.generic import NameObject

from langchain_cove import InputError
from langchain_cove.evidence.loaders.files import read_content
from tests.evidence.pdf_builder import build_pdf, parse_object

FEE = "(Fee: 90 or 30) Tj"  # "90" spans x = 32.8 to 43.9


def serialize_pdf(writer):
    writer.write(stream := io.BytesIO())
    return stream.getvalue()


def read_text(writer):
    return read_content(serialize_pdf(writer), ".pdf", "a.pdf")[0].text


def build_widget(rectangle, entries):
    return f"/Subtype /Widget /Rect [{rectangle}] /T ({rectangle}) {entries}"


@pytest.mark.parametrize(
    ("operators", "expected"),
    [
        ("($45) Tj /F 6 Tf 4 Ts (2) Tj /F 10 Tf 0 Ts ( each) Tj", "$45^2^ each"),
        ("(10) Tj 4 Ts (6) Tj 0 Ts ( calls) Tj", "10^6^ calls"),
        ("(10) Tj /F 6 Tf 4 Ts (-) Tj (6) Tj", "10^-6^"),
        ("(101) Tj /F 6 Tf -2 Ts (2) Tj", "101₂"),
        ("/F 6 Tf 4 Ts (2) Tj /F 10 Tf 0 Ts (30 days) Tj", "^2^30 days"),
        ("(Pay $45) Tj 0 -14 Td (by May) Tj /F 6 Tf 37 18 Td (2) Tj", "Pay $45^2^\nby May"),  # drawn last
        ("0 1 -1 0 50 50 Tm (10) Tj /F 6 Tf 4 Ts (6) Tj", "10^6^"),  # rotated
        ("(T) Tj /F 7 Tf (ERMS) Tj", "TERMS"),  # small capitals
        ("(Pay ) Tj 1.5 Ts (45 ) Tj -1 Ts (now) Tj", "Pay 45 now"),  # the uneven baseline of OCR text
        ("(from 10-) Tj 0 -12 Td (20 days) Tj", "from 10-\n20 days"),
    ],
)
def test_only_superscripts_and_subscripts_are_marked(operators, expected):
    assert read_text(build_pdf(operators)) == expected


@pytest.mark.parametrize(
    ("graphics", "expected"),
    [
        ("0.5 w 32.8 203 m 44 203 l S", "Fee: ~~90~~ or 30"),
        ("32.8 202.5 11.2 0.6 re f", "Fee: ~~90~~ or 30"),
        ("32.8 198.5 11.2 0.6 re f", "Fee: 90 or 30"),  # an underline
        ("32.8 198 11.2 10 re f", "Fee: 90 or 30"),  # a highlight
        ("0 203 m 300 203 l S", "Fee: 90 or 30"),  # a grid line
    ],
)
def test_only_a_rule_that_intersects_text_is_a_strikethrough(graphics, expected):
    assert read_text(build_pdf(FEE, graphics)) == expected


def test_strikethrough_is_found_on_a_rotated_and_scaled_page():
    source, writer = build_pdf(FEE, "32.8 202.5 11.2 0.6 re f"), PdfWriter()
    transformation = Transformation().rotate(90).scale(2).translate(500, 0)
    writer.add_blank_page(600, 600).merge_transformed_page(source.pages[0], transformation)
    assert read_text(writer) == "Fee: ~~90~~ or 30"


def test_strikeout_annotation_marks_text_as_struck():
    annotation = "/Subtype /StrikeOut /Rect [32 198 44 209] /QuadPoints [32 209 44 209 32 198 44 198]"
    assert read_text(build_pdf(FEE, annotations=[annotation])) == "Fee: ~~90~~ or 30"


def test_form_values_are_read_beside_their_labels():
    labels = "(Name:) Tj 0 -20 Td (Plan:) Tj 20 -20 Td (Insured) Tj 80 0 Td (Smoker) Tj -100 -20 Td (Notes) Tj"
    checkbox = "/FT /Btn /AP << /N << /Yes << >> >> >>"
    annotations = [
        build_widget("10 100 200 130", "/FT /Tx /V (Hit a post) /TU (Cause)"),
        build_widget("45 196 150 210", "/FT /Tx /V (Ada)"),
        build_widget("160 196 200 210", "/FT /Tx /F 2 /V (hidden)"),
        build_widget("210 196 250 210", "/FT /Tx /Ff 8192 /V (password)"),
        build_widget("35 176 150 190", "/FT /Ch /Ff 131072 /Opt [[(b) (Basic)] [(p) (Pro)]] /V (p)"),
        build_widget("15 158 25 168", f"{checkbox} /V /Yes /AS /Yes"),
        build_widget("95 158 105 168", f"{checkbox} /V /Off /AS /Off"),
        "/Subtype /FreeText /Rect [10 50 90 62] /Contents (Signed 1 May)",
    ]
    assert read_text(build_pdf(labels, annotations=annotations)).splitlines() == [
        "Name: Ada",
        "Plan: Pro",
        "[x] Insured\t[ ] Smoker",
        "Notes",
        "Hit a post (Cause)",
        "Signed 1 May",
    ]


def test_field_is_read_after_merging_has_dropped_the_form():
    writer = build_pdf("(Name:) Tj", annotations=[build_widget("45 196 150 210", "/FT /Tx /V (Ada)")])
    del writer.root_object["/AcroForm"]
    assert read_text(writer) == "Name: Ada"


def test_check_mark_of_a_flattened_form_is_not_read_as_a_digit():
    assert read_text(build_pdf("(4) Tj", font="/BaseFont /ZapfDingbats")) == "✔"


def test_table_row_preserves_the_column_of_an_empty_cell():
    rows = "(Plan) Tj 80 0 Td (Seats) Tj 80 0 Td (Price) Tj -160 -14 Td (Pro) Tj 160 0 Td (450) Tj"
    assert read_text(build_pdf(rows)) == "Plan\tSeats\tPrice\n| Pro |  | 450 |"


def test_right_to_left_text_is_in_reading_order():
    names = "/afii57664 /afii57665 /afii57666 /afii57667"
    widths = f"/FirstChar 32 /LastChar 100 /Widths [{'500 ' * 69}]"
    font = f"/BaseFont /Custom {widths} /Encoding << /Differences [97 {names}] >>"
    assert read_text(build_pdf("(dc 1,450 ba) Tj", font=font)) == "אב 1,450 גד"


def test_dynamic_xfa_form_is_rejected():
    writer = build_pdf("(Please wait...) Tj")
    writer.root_object[NameObject("/AcroForm")] = parse_object("<< /Fields [] /XFA [] >>")
    writer.root_object[NameObject("/NeedsRendering")] = parse_object("true ")
    with pytest.raises(InputError, match="XFA"):
        read_text(writer)


def test_truncated_file_is_rejected():
    with pytest.raises(InputError, match="damaged"):
        read_content(serialize_pdf(build_pdf(FEE))[:200], ".pdf", "a.pdf")


def test_concurrent_reads_return_their_own_text():
    texts = [f"Fee {number}" for number in range(100)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda text: read_text(build_pdf(f"({text}) Tj")), texts)) == texts
