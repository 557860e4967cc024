"""Where Kafka is, and how to be let in."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

CONNECT_SECONDS = 8

_ADDRESS = re.compile(r"(?:[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[0-9a-fA-F:.]+\]):(\d{1,5})", re.A)


class BrokerError(Exception):
    """Kafka can't be used as asked. The message says why, and what to check."""


@dataclass(frozen=True)
class Brokers:
    """`servers` is a comma-separated list of HOST:PORT. As text, this is that list and nothing secret."""

    servers: str

    def __post_init__(self) -> None:
        for entry in self.addresses:
            if not (match := _ADDRESS.fullmatch(entry)) or not 0 < int(match[1]) < 2**16:
                raise BrokerError(f"{entry!r} is not a broker's address. Give --brokers as HOST:PORT[,HOST:PORT...].")

    def __str__(self) -> str:
        return self.servers

    @property
    def addresses(self) -> list[str]:
        return [entry.strip() for entry in self.servers.split(",")]

    def client_options(self) -> dict[str, Any]:
        """What every kafka-python client is built with."""
        return {"bootstrap_servers": self.addresses, "bootstrap_timeout_ms": CONNECT_SECONDS * 1000}
