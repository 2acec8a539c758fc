"""Renders the Jinja templates of a report's documents."""

import functools
from pathlib import Path
from typing import Any

import jinja2

from relayreduce.privacy import anonymous
from relayreduce.report import markdown


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        code=markdown.code, cell=markdown.cell, block=markdown.block, anonymous=anonymous
    )
    return environment


def render(name: str, **values: Any) -> str:
    """Renders a template without escaping, so untrusted text must be passed as a literal or through a filter."""
    return _environment().get_template(f"{name}.jinja").render(values)
