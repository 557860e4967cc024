"""Options that several commands share, declared once.

A group is a function whose parameters are the options, and whose result a command receives as one argument.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

Command = Callable[..., None]


def with_groups(**groups: Callable[..., object]) -> Callable[[Command], Command]:
    """Show each named parameter of a command as its group's options."""

    def decorate(command: Command) -> Command:
        own = [one for one in _parameters(command) if one.name not in groups]
        shared = {name: _parameters(group) for name, group in groups.items()}

        @wraps(command)
        def run(**values: Any) -> None:
            built = {name: groups[name](**{one.name: values[one.name] for one in shared[name]}) for name in groups}
            command(**{one.name: values[one.name] for one in own}, **built)

        parameters = [*own, *(one for group in shared.values() for one in group)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {one.name: one.annotation for one in parameters}
        return run

    return decorate


def _parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    return [one.replace(kind=inspect.Parameter.KEYWORD_ONLY) for one in parameters]
