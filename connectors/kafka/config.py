"""Kafka's connection settings: addresses, TLS and SASL."""

from __future__ import annotations

import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

CONNECT_SECONDS = 8

Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]

_ADDRESS = re.compile(r"(?:[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[0-9a-fA-F:.]+\]):(\d{1,5})", re.A)


class BrokerError(Exception):
    """Kafka can't be used as asked. The message says why, and what to check."""


class NotReadyError(BrokerError):
    """Kafka answers, but a broker that is needed is missing or does not. That may pass."""


class RefusedError(BrokerError):
    """Kafka is there, but trying again with the same settings would not help."""


@dataclass(frozen=True, kw_only=True)
class Tls:
    """TLS settings. With no `ca`, the system's authorities are trusted. With no `key`, it is in `certificate`."""

    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None
    key_password: str | None = field(default=None, repr=False)

    def context(self) -> ssl.SSLContext:
        """A context that checks each broker's certificate and name."""
        try:
            context = ssl.create_default_context(cafile=self.ca)
        except OSError as error:
            raise RefusedError(f"{self.ca}: {_unusable(error)}. Give --kafka-ca a PEM file of certificates.") from None
        if self.certificate:
            try:
                # With no password at all, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(self.certificate, self.key, self.key_password or "")
            except OSError as error:
                raise RefusedError(
                    f"{self.certificate}, with the key in {self.key or 'the same file'}: {_unusable(error)}. Both must "
                    "be PEM, they must belong together, and an encrypted key needs --kafka-key-password-file."
                ) from None
        return context


def _unusable(error: OSError) -> str:
    return "the content cannot be used" if isinstance(error, ssl.SSLError) else f"cannot be read ({error.strerror})"


@dataclass(frozen=True, kw_only=True)
class Login:
    """A SASL account."""

    mechanism: Mechanism
    user: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class Brokers:
    """How to reach Kafka. `servers` is a comma-separated list of HOST:PORT, and is all that `str()` shows."""

    servers: str
    tls: Tls | None = None
    login: Login | None = None

    def __post_init__(self) -> None:
        if "@" in self.servers:  # not quoted, since what comes before it may be a password
            raise BrokerError("give --brokers as HOST:PORT alone, and the account with --kafka-user.")
        for entry in self.addresses:
            if not (match := _ADDRESS.fullmatch(entry)) or not 0 < int(match[1]) < 2**16:
                raise BrokerError(f"{entry!r} is not a broker's address. Give --brokers as HOST:PORT[,HOST:PORT...].")

    def __str__(self) -> str:
        return self.servers

    @property
    def addresses(self) -> list[str]:
        return [entry.strip() for entry in self.servers.split(",")]

    def client_options(self) -> dict[str, Any]:
        """The connection options of a kafka-python client."""
        options = {"bootstrap_servers": self.addresses, "bootstrap_timeout_ms": CONNECT_SECONDS * 1000}
        return options | self.security_options()

    def security_options(self) -> dict[str, Any]:
        """TLS and SASL, under the names that kafka-python and aiokafka share."""
        options: dict[str, Any] = {"security_protocol": "PLAINTEXT"}
        if self.tls:
            options = {"security_protocol": "SSL", "ssl_context": self.tls.context()}
        if self.login:
            options |= {
                "security_protocol": f"SASL_{options['security_protocol']}",
                "sasl_mechanism": self.login.mechanism,
                "sasl_plain_username": self.login.user,
                "sasl_plain_password": self.login.password,
            }
        return options

    def check(self) -> None:
        """Connect and log in once. Raises `RefusedError`, or a plain `BrokerError` if no broker answers.

        The clients retry a wrong password or certificate as they do an outage, and report only a time-out.
        """
        from connectors.kafka.handshake import handshake  # late, since every command imports this module

        security, failures = self.security_options(), []
        for address in self.addresses:
            try:
                return handshake(address, security, CONNECT_SECONDS)
            except Exception as error:
                failures.append(self._explain(address, error))
        raise next((failure for failure in failures if isinstance(failure, RefusedError)), failures[0])

    def _explain(self, address: str, error: Exception) -> BrokerError:
        from kafka import errors

        if isinstance(error, ssl.SSLCertVerificationError):
            return RefusedError(
                f"the certificate of Kafka at {address} is not trusted ({error.verify_message.rstrip('.')}). Give its "
                "authority's certificate as --kafka-ca, and use a host name that the certificate lists."
            )
        if isinstance(error, ssl.SSLError) and re.search("ALERT_.*(CERTIFICATE|UNKNOWN_CA)", error.reason or ""):
            return RefusedError(
                f"Kafka at {address} wants a client certificate that it trusts ({error.reason}). Check --kafka-cert."
            )
        if self.login and isinstance(error, errors.SaslAuthenticationFailedError):
            return RefusedError(
                f"Kafka at {address} refused the {self.login.mechanism} login of {self.login.user!r}. "
                "Check --kafka-user and the password."
            )
        if self.login and isinstance(error, errors.UnsupportedSaslMechanismError | errors.IllegalSaslStateError):
            return RefusedError(f"Kafka at {address} offers no {self.login.mechanism} login. Check --kafka-sasl.")
        return BrokerError(
            f"cannot reach Kafka at {self} ({error}). Check --brokers, that Kafka is running, and whether that port "
            "expects --kafka-tls or --kafka-sasl."
        )
