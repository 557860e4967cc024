"""The members: independent models, each of which gives an opinion on a job."""

from __future__ import annotations

from collections.abc import Callable

from predictors.members.base import Member
from predictors.members.grtp import Grtp
from predictors.members.last2 import LastTwo
from predictors.members.linear import Linear
from predictors.settings import Settings

MEMBERS: dict[str, Callable[[Settings], Member]] = {
    "last2": lambda _: LastTwo(),
    "grtp": lambda settings: Grtp(literal=settings.literal_grtp),
    "river": lambda _: Linear(),
}
