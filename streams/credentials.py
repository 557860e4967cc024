"""How Faust reaches the brokers."""

from __future__ import annotations

from typing import Any

from connectors.brokers import Brokers


def faust_options(brokers: Brokers) -> dict[str, Any]:
    """What a `faust.App` is built with."""
    return {"broker": [f"kafka://{address}" for address in brokers.addresses]}
