"""Reading the glyphs, drawn lines (rules) and form fields of a PDF with PDFium.

A filled field is read as its value beside its label, followed by any tooltip: `Amount: 1,250 (Amount in euros)`.
"""

import ctypes
import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import pypdfium2
from pypdfium2 import raw as pdfium

from langchain_cove.evidence.loaders.pdf import layout, styles
from langchain_cove.evidence.loaders.pdf.glyphs import Box, Glyph
from langchain_cove.evidence.loaders.runs import format_checkbox
from langchain_cove.runtime.errors import InputError

_PDFIUM_LOCK = threading.Lock()  # PDFium is not thread-safe, even across documents
_LINE_END_HYPHEN = "\x02"  # PDFium's substitute for a hyphen and the line break after it
_INVISIBLE_FLAGS = pdfium.FPDF_ANNOT_FLAG_HIDDEN | pdfium.FPDF_ANNOT_FLAG_NOVIEW


def read_pdf(content: bytes) -> list[tuple[str, str]]:
    """Return `(fragment, text)` for each page."""
    with _PDFIUM_LOCK, closing(_open_document(content)) as document:
        if document.get_formtype() == pdfium.FORMTYPE_XFA_FULL:  # a dynamic XFA form has only placeholder pages
            raise InputError("the file is a dynamic XFA form: print it to a PDF file")
        with _open_form(document) as form:
            return [(f"page={index + 1}", _read_page(document, form, index)) for index in range(len(document))]


@contextmanager
def _open_form(document: Any) -> Iterator[Any]:
    """Open PDFium's form environment. `init_forms` would skip a merged file, which can have fields but no AcroForm."""
    settings = pdfium.FPDF_FORMFILLINFO(version=2)  # PDFium keeps a pointer to `settings`, so it must outlive `form`
    form = pdfium.FPDFDOC_InitFormFillEnvironment(document, settings)
    try:
        yield form
    finally:
        pdfium.FPDFDOC_ExitFormFillEnvironment(form)


def _open_document(content: bytes) -> Any:
    try:
        return pypdfium2.PdfDocument(content)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY):
            raise InputError("the file is password-protected") from error
        raise


def _read_page(document: Any, form: Any, index: int) -> str:
    with closing(document[index]) as page:
        lines = layout.split_lines(_iter_glyphs(page.get_textpage()))
        rules, fields = list(_iter_path_boxes(page)), []
        pdfium.FORM_OnAfterLoadPage(page, form)
        for annotation in _iter_annotations(page):
            if pdfium.FPDFAnnot_GetSubtype(annotation) == pdfium.FPDF_ANNOT_STRIKEOUT:
                rules += _iter_strikeout_rules(annotation)
            elif value := _read_value(form, annotation):
                fields.append((_get_box(annotation), value, _read_label(form, annotation)))
        pdfium.FORM_OnBeforeClosePage(page, form)
    for line in lines:
        styles.mark_scripts(line)
    styles.mark_struck_glyphs(lines, rules)
    for field in sorted(fields, key=lambda field: (-field[0].top, field[0].left)):
        layout.insert_field(lines, *field)
    return layout.format_lines(lines).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _iter_glyphs(text_page: Any) -> Iterator[Glyph]:
    """Yield the non-space characters in reading order. Those of one text object share a baseline and a size."""
    handle, rectangle = text_page.raw, pdfium.FS_RECTF()
    separator, current_object, (baseline, size, quarter_turns) = "", None, (0.0, 1.0, 0)
    for index in range(text_page.count_chars()):
        character = chr(pdfium.FPDFText_GetUnicode(handle, index))
        if character.isspace():
            separator = "\n" if "\n" in (character, separator) else " "
        elif character != "\0":
            if (text_object := bytes(pdfium.FPDFText_GetTextObject(handle, index))) != current_object:
                current_object, (baseline, size, quarter_turns) = text_object, _read_placement(handle, index)
            pdfium.FPDFText_GetLooseCharBox(handle, index, rectangle)
            box = Box(rectangle.left, rectangle.bottom, rectangle.right, rectangle.top).rotate(quarter_turns)
            text = "-" if character == _LINE_END_HYPHEN else character
            yield Glyph(text, box.left, box.right, baseline, size, quarter_turns, separator)
            separator = "\n" if character == _LINE_END_HYPHEN else ""


def _read_placement(text_page: Any, index: int) -> tuple[float, float, int]:
    """Return the baseline, font size and quarter turns of the character at `index`."""
    matrix, x, y = pdfium.FS_MATRIX(), ctypes.c_double(), ctypes.c_double()
    pdfium.FPDFText_GetMatrix(text_page, index, matrix)
    pdfium.FPDFText_GetCharOrigin(text_page, index, x, y)
    quarter_turns = round(math.atan2(matrix.b, matrix.a) / (math.pi / 2)) % 4
    size = abs(pdfium.FPDFText_GetFontSize(text_page, index)) * math.hypot(matrix.c, matrix.d)
    return Box(x.value, y.value, x.value, y.value).rotate(quarter_turns).bottom, size or 1.0, quarter_turns


def _iter_path_boxes(page: Any) -> Iterator[Box]:
    for path in page.get_objects([pdfium.FPDF_PAGEOBJ_PATH]):
        bounds, container = path.get_bounds(), path.container
        while container:  # a form XObject has its own coordinate system
            bounds, container = container.get_matrix().on_rect(*bounds), container.container
        yield Box(*bounds)


def _iter_annotations(page: Any) -> Iterator[Any]:
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium.FPDFPage_GetAnnot(page, index)
        try:
            if annotation and not pdfium.FPDFAnnot_GetFlags(annotation) & _INVISIBLE_FLAGS:
                yield annotation
        finally:
            pdfium.FPDFPage_CloseAnnot(annotation)


def _get_box(annotation: Any) -> Box:
    rectangle = pdfium.FS_RECTF()
    pdfium.FPDFAnnot_GetRect(annotation, rectangle)
    return _build_box([rectangle.left, rectangle.right], [rectangle.bottom, rectangle.top])


def _build_box(x_values: list[float], y_values: list[float]) -> Box:
    return Box(min(x_values), min(y_values), max(x_values), max(y_values))


def _iter_strikeout_rules(annotation: Any) -> Iterator[Box]:
    """Yield the horizontal and vertical center lines of each quadrilateral, since its text may be rotated."""
    quad = pdfium.FS_QUADPOINTSF()
    for index in range(pdfium.FPDFAnnot_CountAttachmentPoints(annotation)):
        pdfium.FPDFAnnot_GetAttachmentPoints(annotation, index, quad)
        box = _build_box([quad.x1, quad.x2, quad.x3, quad.x4], [quad.y1, quad.y2, quad.y3, quad.y4])
        center_x = (box.left + box.right) / 2
        yield box._replace(bottom=box.center_y, top=box.center_y)
        yield box._replace(left=center_x, right=center_x)


def _read_value(form: Any, annotation: Any) -> str:
    """Return the text that `annotation` displays, if it is a form field or text that was typed onto the page."""
    if pdfium.FPDFAnnot_GetSubtype(annotation) == pdfium.FPDF_ANNOT_FREETEXT:
        return _read_string(pdfium.FPDFAnnot_GetStringValue, annotation, b"Contents")
    match pdfium.FPDFAnnot_GetFormFieldType(form, annotation):
        case pdfium.FPDF_FORMFIELD_CHECKBOX | pdfium.FPDF_FORMFIELD_RADIOBUTTON:
            return format_checkbox(pdfium.FPDFAnnot_IsChecked(form, annotation))
        case pdfium.FPDF_FORMFIELD_COMBOBOX | pdfium.FPDF_FORMFIELD_LISTBOX:
            indexes = range(pdfium.FPDFAnnot_GetOptionCount(form, annotation))
            selected = (index for index in indexes if pdfium.FPDFAnnot_IsOptionSelected(form, annotation, index))
            labels = [_read_string(pdfium.FPDFAnnot_GetOptionLabel, form, annotation, index) for index in selected]
            return "; ".join(labels) or _read_string(pdfium.FPDFAnnot_GetFormFieldValue, form, annotation)
        case pdfium.FPDF_FORMFIELD_TEXTFIELD:
            if not pdfium.FPDFAnnot_GetFormFieldFlags(form, annotation) & pdfium.FPDF_FORMFLAG_TEXT_PASSWORD:
                return _read_string(pdfium.FPDFAnnot_GetFormFieldValue, form, annotation)
    return ""


def _read_label(form: Any, annotation: Any) -> str:
    """Return the tooltip of a form field, which names the field even if no label is printed next to it."""
    return _read_string(pdfium.FPDFAnnot_GetFormFieldAlternateName, form, annotation)


def _read_string(getter: Any, *arguments: Any) -> str:
    """Call a PDFium getter that fills a UTF-16 buffer, and collapse the whitespace in its result."""
    buffer = ctypes.create_string_buffer(byte_count := getter(*arguments, None, 0))
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(pdfium.FPDF_WCHAR)), byte_count)
    return " ".join(buffer.raw.decode("utf-16-le", "replace").rstrip("\0").split())
