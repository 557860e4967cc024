"""The options of the commands that follow a cluster: `serve` and `connect`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from connectors.errors import Rejected
from connectors.options import ReadOptions
from connectors.source import Source
from erelong.commands import common


@dataclass(frozen=True)
class Following:
    capacities: dict[str, int]

    def opener(
        self, sources: Sequence[Path], options: ReadOptions, on_reject: Callable[[Rejected], None], *, follow: bool
    ) -> Callable[[dict[str, Any] | None], Source]:
        """What builds the source from its saved position."""
        from connectors.feed import Feed

        return partial(Feed, sources, options, on_reject, follow=follow, capacities=self.capacities)


def following_options(capacity: common.Capacity = None) -> Following:
    return Following(common.capacities(capacity))
