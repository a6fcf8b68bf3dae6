"""Converting a DOCX file to Markdown, after rewriting the markup that mammoth drops or misreads."""

import io
from typing import Any
from zipfile import ZipFile

import mammoth
from lxml import etree

from langchain_cove.evidence.loaders.equations import MATH_NAMESPACE, format_equation
from langchain_cove.evidence.loaders.office import open_archive, resolve_alternate_content
from langchain_cove.evidence.loaders.webpages import convert_html
from langchain_cove.evidence.loaders.word_styles import Numbering, Styles, find_value, is_enabled

_STYLE_MAP = "p[style-name='Title'] => h1:fresh"
# The minimum `w:position` of a superscript or subscript, in half-points. Smaller offsets only adjust alignment.
_MIN_SCRIPT_OFFSET = 4


def read_word(content: bytes) -> str:
    package = _rewrite_package(open_archive(content))
    return convert_html(mammoth.convert_to_html(package, style_map=_STYLE_MAP, convert_image=lambda _: []).value)


def _rewrite_package(package: io.BytesIO) -> io.BytesIO:
    with ZipFile(package) as archive:
        parts = {name: archive.read(name) for name in archive.namelist() if "/media/" not in name}
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    names = (name for name in parts if name.rpartition("/")[0] == "word" and name.endswith(".xml"))
    roots = {name: etree.fromstring(parts[name], parser) for name in names if parts[name]}
    # The shortest file name takes precedence, because stylesWithEffects.xml has the same root tag as styles.xml.
    roots_by_tag = {etree.QName(roots[name]).localname: roots[name] for name in sorted(roots, key=len, reverse=True)}
    for root in roots.values():
        resolve_alternate_content(root, "Fallback")
    styles = Styles(roots_by_tag.get("styles"))
    for tag in roots_by_tag.keys() & {"document", "footnotes", "endnotes"}:
        _rewrite_story(roots_by_tag[tag], styles, Numbering(roots_by_tag.get("numbering"), styles))
    if (
        "styles" in roots_by_tag
    ):  # mammoth needs only the style names, and takes up to 0.3 s to parse the other elements.
        etree.strip_elements(roots_by_tag["styles"], "{*}latentStyles", "{*}rPr", "{*}tblPr", "{*}tblStylePr")

    rewritten = io.BytesIO()
    with ZipFile(rewritten, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, etree.tostring(roots[name]) if name in roots else part)
    return rewritten


def _rewrite_story(root: Any, styles: Styles, numbering: Numbering) -> None:
    """Rewrite the body, or the footnotes or endnotes, in place."""
    for equation in list(root.iter(f"{MATH_NAMESPACE}oMath")):
        equation.getparent().replace(equation, _build_run(root, format_equation(equation)))
    etree.strip_elements(root, "{*}rt", "{*}rubyPr")  # ruby (phonetic guide) text
    etree.strip_tags(root, "{*}fldSimple", "{*}bdo", "{*}dir", "{*}ruby", "{*}rubyBase", "{*}oMathPara")
    for line_break in root.iter(
        "{*}br", "{*}cr", "{*}ptab"
    ):  # mammoth emits no whitespace for any of these elements except a `w:br` without attributes.
        line_break.tag = etree.QName(etree.QName(root).namespace, "br")
        line_break.attrib.clear()
    _rewrite_fields(root)
    for paragraph in list(root.iter("{*}p")):
        style_chain = styles.get_style_chain(find_value([paragraph], "pPr/pStyle"))
        runs = [run for run in paragraph.iter("{*}r") if next(run.iterancestors("{*}p")) is paragraph]
        has_baseline_run = len({find_value([run], "rPr/position") for run in runs}) > 1
        for run in runs:
            sources = [run, *styles.get_style_chain(find_value([run], "rPr/rStyle")), *style_chain]
            _rewrite_run(run, sources, has_baseline_run)
        if (
            _is_paragraph_displayed(paragraph, style_chain)
            and (label := numbering.generate_label(paragraph)) is not None
        ):
            _insert_label(paragraph, label)


def _rewrite_fields(root: Any) -> None:
    """Insert the selected entry of each drop-down field, and remove the results of fields nested in a field's code."""
    in_code: list[bool] = []  # for each open field, True until its instruction code ends and its result starts
    for element in list(root.iter("{*}fldChar", "{*}t")):
        if element.tag.endswith("}t"):
            element.text = "" if any(in_code) else element.text
        elif "begin" in element.attrib.values():
            in_code.append(True)
            for dropdown in element.iterfind("{*}ffData/{*}ddList"):
                index = int(find_value([dropdown], "result") or find_value([dropdown], "default") or 0)
                for entry in dropdown.findall("{*}listEntry")[index : index + 1]:
                    element.addprevious(_build_run(root, "".join(entry.attrib.values()))[0])
        else:
            in_code[-1:] = [False] if "separate" in element.attrib.values() else []


def _rewrite_run(run: Any, sources: list[Any], has_baseline_run: bool) -> None:
    """Remove the content of a hidden `run`, or else set its strikethrough and script as direct formatting.

    `sources` holds `run` and then its styles, in order of precedence. `w:position` marks a superscript or subscript
    only if `has_baseline_run` is True, which means that the runs of the paragraph differ in position.
    """
    properties = [element for source in sources for element in source.iterchildren("{*}rPr")]
    names = {child.tag.rpartition("}")[2] for element in properties for child in element}
    if names.isdisjoint(("vanish", "strike", "dstrike", "vertAlign", "position")):
        return
    if is_enabled(find_value(properties, "vanish")):
        run[:] = run.findall("{*}fldChar")
        return
    is_struck = any(is_enabled(find_value(properties, name)) for name in ("strike", "dstrike"))
    script, position = find_value(properties, "vertAlign"), find_value(properties, "position") or "0"
    offset = 2 * float(position[:-2]) if position.endswith("pt") else float(position)
    if script in (None, "baseline") and has_baseline_run and abs(offset) >= _MIN_SCRIPT_OFFSET:
        script = "superscript" if offset > 0 else "subscript"
    if run.find("{*}footnoteReference") is not None or run.find("{*}endnoteReference") is not None:
        script = None  # mammoth already marks note references as superscript
    _set_property(run, "rPr", _build_element(run, "strike", str(int(is_struck))))
    _set_property(run, "rPr", _build_element(run, "vertAlign", script or "baseline"))


def _is_paragraph_displayed(paragraph: Any, style_chain: list[Any]) -> bool:
    """Return whether `paragraph` remains when tracked changes are accepted and hidden text is not shown."""
    if any(row.find("{*}trPr/{*}del") is not None for row in paragraph.iterancestors("{*}tr")):
        return False
    mark = [*paragraph.iterchildren("{*}pPr"), *style_chain]
    if find_value(mark, "rPr/del") or (find_value(mark, "rPr/moveFrom") and paragraph.find("{*}r") is None):
        return False
    return not is_enabled(find_value(mark, "rPr/vanish")) or any(text.text for text in paragraph.iter("{*}t"))


def _insert_label(paragraph: Any, label: str) -> None:
    """Write `label` as text, and remove `paragraph` from its list so that it is not numbered again."""
    no_list = _build_element(paragraph, "numPr")
    no_list.extend([_build_element(paragraph, "ilvl", "0"), _build_element(paragraph, "numId", "-1")])
    _set_property(paragraph, "pPr", no_list)
    paragraph.insert(1, _build_run(paragraph, f"{label} "))


def _set_property(element: Any, container_name: str, setting: Any) -> None:
    if (container := element.find(f"{{*}}{container_name}")) is None:
        element.insert(0, container := _build_element(element, container_name))
    container[:] = [setting, *(child for child in container if child.tag != setting.tag)]


def _build_run(namespace_source: Any, text: str) -> Any:
    run = _build_element(namespace_source, "r")
    run.append(_build_element(namespace_source, "t"))
    run[0].text = text
    return run


def _build_element(namespace_source: Any, name: str, value: str | None = None) -> Any:
    namespace = etree.QName(namespace_source).namespace
    return etree.Element(f"{{{namespace}}}{name}", {} if value is None else {f"{{{namespace}}}val": value})
