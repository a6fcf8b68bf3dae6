"""Generate docs/api.md from the signatures and Google-style docstrings of the public names. Run it with `make docs`."""

import textwrap
from importlib import import_module
from pathlib import Path

import griffe

ROOT = Path(__file__).parent.parent
OUTPUT_PATH = ROOT / "docs/api.md"
MODULE_NAMES = ["langchain_cove", "langchain_cove.aggregation", "langchain_cove.mcp"]
MAX_SIGNATURE_WIDTH = 100
HEADER = """\
# API reference

`make docs` generates this page from the docstrings. It lists each public class with its fields and its documented
methods. The methods that every LangChain Runnable has, such as `invoke` and `stream`, are not repeated."""


def format_parameters(function):
    """Return the parameters of `function` as source text, without `self` or `cls`."""
    parameters, has_star = [], False
    for parameter in function.parameters:
        kind = parameter.kind
        prefix = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}.get(kind, "")
        if kind is griffe.ParameterKind.keyword_only and not has_star:
            parameters.append("*")
        has_star = has_star or prefix == "*" or kind is griffe.ParameterKind.keyword_only
        annotation = f": {parameter.annotation}" if parameter.annotation else ""
        default = f" = {parameter.default}" if parameter.default is not None and not prefix else ""
        if parameter.name not in ("self", "cls"):
            parameters.append(f"{prefix}{parameter.name}{annotation}{default}")
    return parameters


def format_signature(name, function):
    """Return a code block with the signature, one parameter per line if it exceeds `MAX_SIGNATURE_WIDTH`."""
    parameters = format_parameters(function)
    prefix = "async " if "async" in function.labels else ""
    returns = f" -> {function.returns}" if function.returns and function.name != "__init__" else ""
    signature = f"{prefix}{name}({', '.join(parameters)}){returns}"
    if len(signature) > MAX_SIGNATURE_WIDTH:
        signature = "\n".join([f"{prefix}{name}(", *(f"    {parameter}," for parameter in parameters), f"){returns}"])
    return f"```text\n{signature}\n```"


def format_list_item(name, annotation, description):
    label = " ".join(filter(None, [name and f"`{name}`", annotation and f"(`{annotation}`)"]))
    return "- " + textwrap.indent(": ".join(filter(None, [label, description])), "  ").lstrip()


def format_list(title, items):
    return [f"**{title}**", "\n".join(items)] if items else []


def get_sections(definition):
    return definition.docstring.parse("google", warnings=False) if definition.docstring else []


def format_docstring(definition):
    """Return the Markdown blocks of the docstring. `format_attributes` renders its `Attributes:` section."""
    blocks = []
    for section in get_sections(definition):
        match section:
            case griffe.DocstringSectionText():
                blocks.append(section.value)
            case griffe.DocstringSectionAttributes():
                continue
            case griffe.DocstringSectionAdmonition():
                blocks += [f"**{section.title}**", section.value.description]
            case griffe.DocstringSectionExamples():
                blocks.append("**Examples**")
                for kind, text in section.value:
                    blocks.append(text if kind is griffe.DocstringSectionKind.text else f"```pycon\n{text}\n```")
            case griffe.DocstringSectionReturns() | griffe.DocstringSectionYields():
                description = "\n".join(item.description for item in section.value)
                blocks.append(f"**{section.kind.value.capitalize()}:** {description}")
            case _:  # Parameters have a name, and exceptions have only an annotation.
                items = [
                    format_list_item(getattr(item, "name", item.annotation), None, item.description)
                    for item in section.value
                ]
                blocks += format_list(section.kind.value.capitalize(), items)
    return blocks


def is_field(member):
    """Return whether `member` is declared with an annotation in the class body, like a pydantic or dataclass field."""
    return "instance-attribute" in member.labels and member.source.lstrip().startswith(f"{member.name}:")


def format_attributes(cls):
    """Return a list of the fields and documented properties, and of any other name in the `Attributes:` section."""
    sections = [section for section in get_sections(cls) if isinstance(section, griffe.DocstringSectionAttributes)]
    descriptions = {item.name: item.description for section in sections for item in section.value}
    items = []
    for name, member in cls.members.items():
        if not name.startswith("_") and member.is_attribute and (member.docstring or is_field(member)):
            description = descriptions.pop(name, member.docstring.value if member.docstring else "")
            items.append(format_list_item(name, member.annotation, description))
    items += [format_list_item(name, None, description) for name, description in descriptions.items()]
    return format_list("Attributes", items)


def format_class(cls):
    constructor = cls.all_members.get("__init__")
    blocks = [format_signature(cls.name, constructor)] if constructor else []
    if cls.bases:
        blocks.append("Extends " + ", ".join(f"`{base}`" for base in cls.bases) + ".")
    blocks += format_docstring(cls)
    if "__init__" in cls.members:
        blocks += format_docstring(constructor)
    blocks += format_attributes(cls)
    for name, member in cls.members.items():
        if not name.startswith("_") and member.is_function and member.docstring:
            blocks += [f"#### `{cls.name}.{name}`", format_signature(name, member), *format_docstring(member)]
    return blocks


def format_definition(definition):
    if definition.is_class:
        return format_class(definition)
    if definition.is_function:
        return [format_signature(definition.name, definition), *format_docstring(definition)]
    return [f"```text\n{definition.name} = {definition.value}\n```", *format_docstring(definition)]


def build_reference():
    """Return the text of docs/api.md."""
    loader = griffe.GriffeLoader(search_paths=[ROOT], allow_inspection=False)
    loader.load("langchain_cove")
    blocks = [HEADER]
    for module_name in MODULE_NAMES:
        module = loader.modules_collection[module_name]
        # `langchain_cove.__all__` is computed at import time, so griffe's static analysis cannot read it.
        names = sorted(import_module(module_name).__all__, key=str.lower)
        index = ", ".join(f"[`{name}`](#{name.lower()})" for name in names)
        blocks += [f"## `{module_name}`", *format_docstring(module), textwrap.fill(index, 120, break_on_hyphens=False)]
        for name in names:
            member = module[name]
            blocks += [f"### `{name}`", *format_definition(member.final_target if member.is_alias else member)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(build_reference(), encoding="utf-8", newline="\n")
