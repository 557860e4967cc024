"""The options of every command that serves HTTP."""

from __future__ import annotations

from erelong.commands import common
from streams.access import Access


def access_options(listen: common.Listen = common.DEFAULT_LISTEN) -> Access:
    return Access(listen=common.listen_address(listen))
