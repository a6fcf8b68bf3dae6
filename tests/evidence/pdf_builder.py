"""Building one-page PDFs from content stream operators."""

import io

from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, NameObject, read_object


def parse_object(source):
    return read_object(io.BytesIO(source.encode()), None)


def build_pdf(text_operators, graphics="", annotations=(), font="/BaseFont /Helvetica"):
    """Return a writer whose text starts at (10, 200) in 10-point type. `annotations` are dictionary bodies."""
    writer, content = PdfWriter(), DecodedStreamObject()
    page = writer.add_blank_page(300, 300)
    page[NameObject("/Resources")] = parse_object(f"<< /Font << /F << /Type /Font /Subtype /Type1 {font} >> >> >>")
    content.set_data(f"BT /F 10 Tf 10 200 Td {text_operators} ET {graphics}".encode())
    page.replace_contents(content)
    added = [writer.add_annotation(0, parse_object(f"<< /Type /Annot {body} >>")) for body in annotations]
    if added:
        writer.root_object[NameObject("/AcroForm")] = form = parse_object("<< /Fields [] >>")
        form["/Fields"].extend(annotation.indirect_reference for annotation in added if "/FT" in annotation)
    return writer
