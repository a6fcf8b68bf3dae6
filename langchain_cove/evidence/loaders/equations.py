"""Converting Office Math (OMML) to linear text, such as `(a+b)/2` and `10^6^`."""

from typing import Any

from langchain_cove.evidence.loaders.runs import Run, format_runs

MATH_NAMESPACE = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"


def format_equation(element: Any) -> str:
    def format_part(name: str) -> str:
        return "".join(map(format_equation, element.iterfind(f"{{*}}{name}")))

    def get_property(name: str, default: str) -> str:
        setting = element.find(f"*/{{*}}{name}")
        return default if setting is None else str(setting.get(f"{MATH_NAMESPACE}val", default))

    def format_scripts() -> str:
        return format_runs([Run(format_part("sub"), "subscript"), Run(format_part("sup"), "superscript")])

    match str(element.tag).rpartition("}")[2]:
        case "t":
            return element.text or ""
        case "del":
            return ""
        case "sSup" | "sSub" | "sSubSup":
            return format_part("e") + format_scripts()
        case "sPre":
            return format_scripts() + format_part("e")
        case "nary":
            return f"{get_property('chr', '∫')}{format_scripts()} {format_part('e')}"
        case "f":  # the outer parentheses keep 1½ from becoming 11/2
            return f"({_parenthesize_term(format_part('num'))}/{_parenthesize_term(format_part('den'))})"
        case "rad":
            return f"{format_runs([Run(format_part('deg'), 'superscript')])}√({format_part('e')})"
        case "d":
            terms = get_property("sepChr", "|").join(map(format_equation, element.iterfind("{*}e")))
            return get_property("begChr", "(") + terms + get_property("endChr", ")")
        case "m" | "mr" | "eqArr" | "func" | "limLow" | "limUpp" | "oMathPara":
            return " ".join(filter(None, map(format_equation, element)))
    return "".join(map(format_equation, element))


def _parenthesize_term(term: str) -> str:
    return term if term.isalnum() else f"({term})"
