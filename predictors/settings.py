"""What a site may choose about an engine. The command line imports this, so it stays light."""

from __future__ import annotations

from msgspec import Struct

MEMBER_NAMES = ("last2", "grtp", "river")


class Settings(Struct, frozen=True, kw_only=True):
    """An engine's settings. The defaults are meant to serve every cluster.

    `members` names the members whose opinions are used. `literal_grtp` makes GRTP follow its thesis to the
    letter: one fixed threshold and discount, and scores that are plain discounted sums.
    """

    members: tuple[str, ...] = MEMBER_NAMES
    literal_grtp: bool = False

    def __post_init__(self) -> None:
        for name in self.members:
            if name not in MEMBER_NAMES:
                raise ValueError(f"there is no member named {name!r}; choose from {', '.join(MEMBER_NAMES)}")
