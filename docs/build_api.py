"""Generate api.md from the docstrings: `python docs/build_api.py`."""

import inspect
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import jaxgraph as jg

PAGE_PATH = Path(__file__).with_name("api.md")

_HEADER = """# API reference

`python docs/build_api.py` generates this page from the docstrings. Every name is in `jaxgraph`."""

_SECTION_TITLES = {
    "studies": "Running",
    "regimes": "Regimes",
    "sources": "Sources",
    "rules": "Graph rules",
    "statistics": "Graph statistics",
    "trackers": "Trackers",
    "fitting": "Real data",
    "theory": "Theory for a model",
    "analytic": "Theory for arrays",
    "plot": "Plots",
    "core": "Components and errors",
}

# A name is listed in its package's section, unless one of these overrides applies.
_SECTION_BY_PACKAGE = {
    "compiler": "core",
    "estimation": "studies",
    "graphs": "sources",
    "io": "studies",
    "mean_field": "theory",
}
_SECTION_BY_NAME = {
    **dict.fromkeys(["Graph", "Graphs"], "studies"),
    **dict.fromkeys(["GraphView", "MutableGraph", "RandomGenerator"], "rules"),
    "PaddedGraph": "statistics",
    "read_edges": "fitting",
}
# Users receive instances of these, and do not construct them.
_RESULT_TYPES = (
    jg.FallbackWarning,
    jg.NoFormulaError,
    jg.GraphView,
    jg.MutableGraph,
    jg.PaddedGraph,
    jg.RandomGenerator,
)
# The methods of other sources and trackers are the engine's interface, and are not listed.
_PUBLIC_METHODS = {
    jg.Source: ("init", "step", "advance"),
    jg.HMMFilter: ("get_posterior", "get_log_likelihood"),
}


def render_page() -> str:
    """Return the page's Markdown: an index, then each section's names in alphabetical order."""
    sections: dict[str, dict[str, Any]] = {section: {} for section in _SECTION_TITLES}
    for name, value in sorted(_list_public_objects(jg), key=lambda pair: pair[0].lower()):
        package = value.__module__.split(".")[1]
        section = _SECTION_BY_NAME.get(name) or _SECTION_BY_PACKAGE.get(package, package)
        sections[section][name] = value
    index_rows, paragraphs = ["| Topic | Names |", "|---|---|"], []
    for section, objects in sections.items():
        links = (f"[`{name}`](#{name.lower().replace('.', '')})" for name in objects)
        index_rows.append(f"| {_SECTION_TITLES[section]} | {', '.join(links)} |")
        paragraphs.append(f"## {_SECTION_TITLES[section]}")
        for name, value in objects.items():
            paragraphs += _render_entry(name, value)
    return "\n\n".join([_HEADER, "\n".join(index_rows), *paragraphs]) + "\n"


def _list_public_objects(module: ModuleType, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and value of each entry of `__all__`, recursing into submodules."""
    for name in module.__all__:
        if inspect.ismodule(value := getattr(module, name)):
            yield from _list_public_objects(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _render_entry(name: str, value: Any) -> Iterator[str]:
    """Yield the Markdown paragraphs that document one function or class."""
    yield f"### `{name}`"
    docstring = inspect.cleandoc(value.__doc__)
    is_result = "Attributes:" in docstring or value in _RESULT_TYPES
    if not (is_result or inspect.isabstract(value)):
        yield f"`{_format_signature(name, value)}`"
    yield from map(_convert_to_markdown, docstring.split("\n\n"))
    if inspect.isclass(value) and (members := [*_render_members(value, is_result)]):
        yield "\n".join(["**Members**", "", *members])


def _render_members(cls: type, is_result: bool) -> Iterator[str]:
    """Yield a list item per public member."""
    for name, member in vars(cls).items():
        is_public = is_result or cls is jg.AveragedODE or isinstance(member, classmethod)
        is_public |= name in _PUBLIC_METHODS.get(cls, ())
        is_property = isinstance(member, property | cached_property)
        if is_public and name[0] != "_" and (is_property or inspect.isroutine(member)):
            label = name if is_property else _format_signature(name, getattr(cls, name))
            yield f"- `{label}`: {' '.join((member.__doc__ or '').split())}".removesuffix(": ")


def _format_signature(name: str, function: Callable[..., Any]) -> str:
    """Return the signature without annotations, whose text depends on the Python version."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and parameter.name[0] != "_"
    ]
    return f"{name}{inspect.Signature(parameters)}".replace("<factory>", "...")


def _convert_to_markdown(paragraph: str) -> str:
    """Convert a doctest or a Google-style section to Markdown. Return other text unchanged."""
    if paragraph.startswith(">>>"):
        return f"```pycon\n{paragraph}\n```"
    if not (section := re.fullmatch(r"(\w+):\n(.*)", paragraph, re.DOTALL)):
        return paragraph
    title, body = section[1], re.sub(r"\n {8}", " ", section[2])
    if title == "Returns":
        return f"**Returns:** {' '.join(body.split())}"
    return f"**{title}**\n\n" + re.sub(r"(?m)^ {4}([\w, *]+):", r"- `\1`:", body)


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
