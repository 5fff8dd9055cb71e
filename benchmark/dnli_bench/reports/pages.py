"""Filling the templates, which hold the prose of every page and escape each value in HTML and Markdown."""

import functools
import json
import re
import shlex
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from dnli_bench.io.messages import counted, listed, markdown_text, one_line, printable, quoted


def _one_paragraph(text: str) -> str:
    """Return prose that a template wrapped as one line. What is escaped already stays so."""
    return type(text)(" ".join(text.split()))


def _as_markdown(value: object) -> Markup:
    """Return a value escaped for Markdown, unless a macro or a filter has made it Markdown already."""
    return value if isinstance(value, Markup) else Markup(markdown_text(str(value)))


def _longer_fence(code: str) -> str:
    """Return a run of backticks that is longer than any in the code."""
    return "`" + max(re.findall("`+", code), key=len, default="")


def _code_span(code: str) -> Markup:
    fence, padding = _longer_fence(code), " " if "`" in code else ""
    return Markup(f"{fence}{padding}{one_line(code)}{padding}{fence}")


def _code_block(code: str, language: str = "") -> Markup:
    fence = _longer_fence(f"`` {code}")
    return Markup(f"{fence}{language}\n{code}\n{fence}")


@functools.cache
def _environment(suffix: str) -> jinja2.Environment:
    """Return the environment for the templates whose names end in `suffix`, and for all that they import."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        extensions=["jinja2.ext.do"],
        autoescape=suffix in (".html", ".md"),
        finalize=_as_markdown if suffix == ".md" else None,
    )
    if suffix == ".tex":  # LaTeX has its own use for braces
        environment.block_start_string, environment.block_end_string = "<%", "%>"
        environment.variable_start_string, environment.variable_end_string = "<<", ">>"
        environment.comment_start_string, environment.comment_end_string = "<#", "#>"
    environment.globals |= {"counted": counted, "listed": listed, "quoted": quoted, "render": render}
    environment.filters |= {
        "paragraph": _one_paragraph,
        "quoted": quoted,
        "shell_word": shlex.quote,
        "json": functools.partial(json.dumps, ensure_ascii=False),
        "code_span": _code_span,
        "code_block": _code_block,
        "markdown_url": lambda url: Markup(quote(url, safe="%/:?#&=+~,;@")),
    }
    return environment


def render(template: str, **values: Any) -> str:
    """Return what a file in `templates` makes of these values: HTML, Markdown, LaTeX or text, as its name ends."""
    return printable(_environment(Path(template).suffix).get_template(template).render(**values))
