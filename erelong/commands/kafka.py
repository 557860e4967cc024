"""The options of every command that talks to Kafka."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from connectors.brokers import BrokerError, Brokers

if TYPE_CHECKING:
    from connectors.topics import Topics


class Kafka(NamedTuple):
    brokers: Brokers
    topics: Topics


def kafka_options(
    brokers: Annotated[str, typer.Option(metavar="HOST:PORT", help="Kafka brokers, with commas between them.")],
    topic_prefix: Annotated[str, typer.Option(metavar="NAME", help="What the topics' names start with.")] = "erelong",
) -> Kafka:
    """A malformed prefix or address is bad usage."""
    from connectors.topics import Topics

    try:
        return Kafka(Brokers(brokers), Topics(topic_prefix))
    except BrokerError as error:
        raise typer.BadParameter(str(error)) from None
