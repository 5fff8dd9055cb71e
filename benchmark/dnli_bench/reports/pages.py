"""Rendering self-contained HTML pages from the templates, which escape every value."""

from pathlib import Path
from typing import Any

import jinja2

from dnli_bench.io.messages import counted, printable

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.globals["counted"] = counted


def render(template: str, **values: Any) -> str:
    """Return the page that a file in `templates` makes of these values."""
    return printable(_TEMPLATES.get_template(template).render(**values))
