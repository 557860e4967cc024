"""The reports' Jinja environment, which escapes every value."""

from __future__ import annotations

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from erelong.backtest.report.labels import amount
from erelong.formatting import count, duration, percent, utc_date
from erelong_protocol.escaping import escape_text


def templates(*packages: str) -> Environment:
    """The templates of these packages. The first that has a name wins."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in packages]),
        autoescape=True,
        finalize=_escape_controls,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(count=count, percent=percent, amount=amount, day=utc_date, duration=duration)
    return environment


def _escape_controls(value: object) -> object:
    """Autoescape leaves control characters alone. Markup is a macro's output, whose values are escaped already."""
    return escape_text(value) if isinstance(value, str) and not hasattr(value, "__html__") else value
