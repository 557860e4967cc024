"""Keyed hashes in place of whatever in an event could identify someone.

A pseudonym of a name has two parts, as `kqzvwhtmxprlsgnd_402918375561`. The letters stand for the name's family and
the digits for the exact name. The engine folds the digits away, and so groups jobs just as it would have by name.
"""

from __future__ import annotations

import hmac
import logging
import re
import stat
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from msgspec.structs import replace

from connectors.errors import InputError
from connectors.feed.protocols import Source
from connectors.feed.status import FeedStatus
from connectors.io.lines import input_errors
from erelong_protocol.facts import QueueRow, Resources
from erelong_protocol.families import fold, fold_attribute, step_of
from erelong_protocol.records import Event, Job, Measures, Site, Value

log = logging.getLogger(__name__)

OpenSource = Callable[[dict[str, Any] | None], Source]

_MIN_KEY, _MAX_KEY = 16, 4096
_FINGERPRINT = "pseudonym_key"
_LETTERS, _DIGITS = 16, 12

# A number is an amount, which models need as it is, unless its attribute's name says that it stands for someone.
_PERSONAL = re.compile(r"(ids?|user|owner|group|account|project|member|phone)(_?(no|number))?$", re.I)
_NUMERIC_RESULTS = frozenset(
    {"exit_code", "exit_status", "signal", "status", "hold_code", "run_count"}
    | {name.removesuffix("_per_second") for name in Measures.__struct_fields__}
)
# Of these texts, only the part that matches is kept: `CANCELLED by 1001` names a user.
_TEXT_RESULTS = {"exit_code": re.compile(r"\d{1,3}(:\d{1,3})?$"), "slurm_state": re.compile(r"[A-Z_]+\b")}
_REASON = re.compile(
    r"(Priority|Resources|BeginTime|Licenses|Reservation|ReqNodeNotAvail|BadConstraints|Dependency(NeverSatisfied)?"
    r"|JobHeld(User|Admin)|JobArrayTaskLimit|(QOS|Assoc|Partition)[A-Za-z]*(Limit|Down|Inactive|PerJob|PerUser))\b"
)


def load_key(path: Path) -> bytes:
    """The site's key, without any white space around it. It is not used while every user can read it."""
    with input_errors(path), path.open("rb") as file:
        content = file.read(_MAX_KEY + 1)
        mode = path.stat().st_mode
    key = content.strip()
    if len(key) < _MIN_KEY or len(content) > _MAX_KEY:
        raise InputError(
            f"{path}: a pseudonym key must be {_MIN_KEY} to {_MAX_KEY:,} bytes long. "
            "Make one with: (umask 077; openssl rand -hex 32 > FILE)"
        )
    if mode & stat.S_IROTH:
        danger = f"{path} could be read by every user, and whoever has it can test guesses of names"
        try:
            path.chmod(stat.S_IMODE(mode) & ~stat.S_IRWXO)
        except OSError as error:
            raise InputError(f"{danger}. That can't be changed from here ({error.strerror}): use chmod o-r.") from None
        log.warning("%s. Its mode has been changed. Make a new key if others may have copied this one.", danger)
    return key


class Pseudonyms:
    """The pseudonyms under one key."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._letters = lru_cache(maxsize=2**13)(self._hash_as_letters)
        self.fingerprint = self._hash_as_letters("key", "")

    def job(self, job: Job) -> Job:
        """The job as it may leave the site. Fields are listed, so that a new one stays behind until it is added."""
        return Job(
            job_id=job.job_id,
            cluster=job.cluster,
            user=job.user and self._letters("user", job.user),
            account=job.account and self._letters("account", job.account),
            name=job.name and self._text("name", job.name, fold(job.name)),
            family=(step := step_of(job)) and self._family(step),
            partition=job.partition,
            qos=job.qos,
            submit_time=job.submit_time,
            eligible_time=job.eligible_time,
            start_time=job.start_time,
            end_time=job.end_time,
            runtime_seconds=job.runtime_seconds,
            time_limit_seconds=job.time_limit_seconds,
            cpus=job.cpus,
            cpus_allocated=job.cpus_allocated,
            gpus=job.gpus,
            gpu_type=job.gpu_type,
            nodes=job.nodes,
            priority=job.priority,
            array_id=job.array_id,
            array_limit=job.array_limit,
            depends_on=job.depends_on,
            not_before=job.not_before,
            attempt=job.attempt,
            cpu_seconds=job.cpu_seconds,
            memory_requested_bytes=job.memory_requested_bytes,
            memory_used_bytes=job.memory_used_bytes,
            state=job.state,
            reason=_matching(_REASON, job.reason),
            attributes={name: self._attribute(name, value) for name, value in job.attributes.items()},
            results={name: kept for name, value in job.results.items() if (kept := _result(name, value)) is not None},
        )

    def event(self, event: Event) -> Event:
        """The event as it may leave the site. A script or a deck cannot be disguised, so it is left out."""
        job, site = event.job and self.job(event.job), event.site and self._site(event.site)
        resources, queue = event.resources and self._resources(event.resources), tuple(map(self._row, event.queue))
        return replace(event, job=job, site=site, resources=resources, queue=queue, script=None, deck=None)

    def _resources(self, resources: Resources) -> Resources:
        """Reservations are often named after a person or a group."""
        caps = resources.caps and tuple(
            replace(cap, users=self._names("user", cap.users), accounts=self._names("account", cap.accounts))
            for cap in resources.caps
        )
        reservations = resources.reservations and tuple(
            replace(one, name=self._letters("reservation", one.name)) for one in resources.reservations
        )
        return replace(resources, caps=caps, reservations=reservations)

    def _row(self, row: QueueRow) -> QueueRow:
        reservation = row.reservation and self._letters("reservation", row.reservation)
        steps = tuple(replace(step, family=self._family(step.family)) for step in row.steps)
        return replace(row, reason=_matching(_REASON, row.reason), reservation=reservation, steps=steps)

    def _family(self, family: str) -> str:
        return self._letters("family", family)

    def _names(self, kind: str, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted(self._letters(kind, name) for name in names))

    def _site(self, site: Site) -> Site:
        users = partial(self._names, "user")
        coordinators = {self._letters("account", account): users(names) for account, names in site.coordinators.items()}
        return Site(
            private=site.private,
            pseudonyms=True,
            operators=users(site.operators),
            coordinators=dict(sorted(coordinators.items())),
        )

    def _attribute(self, name: str, value: Value) -> Value:
        if not isinstance(value, str):
            personal = value is not None and not isinstance(value, bool) and _PERSONAL.search(name)
            return self._letters(f"attribute {name}", str(value)) if personal else value
        if name == "command":  # which stands in for the name of a job that has none
            return value and self._text("name", value, fold(value))
        return value and self._text(f"attribute {name}", value, fold_attribute(value))

    def _text(self, kind: str, exact: str, family: str) -> str:
        return f"{self._letters(kind, family)}_{self._hash(f'exact {kind}', exact) % 10**_DIGITS:0{_DIGITS}}"

    def _hash_as_letters(self, kind: str, text: str) -> str:
        """A hash in letters alone, since folding would take digits for a counter."""
        number = self._hash(kind, text)
        return "".join(ascii_lowercase[number // 26**place % 26] for place in range(_LETTERS))

    def _hash(self, kind: str, text: str) -> int:
        return int.from_bytes(hmac.digest(self._key, f"{kind}\0{text}".encode(errors="surrogatepass"), "sha256"))


def _matching(pattern: re.Pattern[str], text: str | None) -> str | None:
    return match[0] if text and (match := pattern.match(text)) else None


def _result(name: str, value: Value) -> Value:
    if isinstance(value, str):
        return _matching(_TEXT_RESULTS[name], value) if name in _TEXT_RESULTS else None
    return value if name in _NUMERIC_RESULTS else None


class Pseudonymised:
    """A source whose events hold pseudonyms. Open it through `with_pseudonyms`, which checks the key on a restart."""

    def __init__(self, source: Source, key: bytes) -> None:
        self._source, self._pseudonyms = source, Pseudonyms(key)

    @property
    def caught_up(self) -> bool:
        return self._source.caught_up

    @property
    def status(self) -> FeedStatus:
        return self._source.status

    def next_batch(self) -> list[Event]:
        return list(map(self._pseudonyms.event, self._source.next_batch()))

    def snapshot(self) -> dict[str, Any]:
        return self._source.snapshot() | {_FINGERPRINT: self._pseudonyms.fingerprint}

    def close(self) -> None:
        self._source.close()


def with_pseudonyms(open_source: OpenSource, key: bytes | None) -> OpenSource:
    """`open_source` under this key, or under none. A position that was saved under another is refused.

    Call it with no key too: a restart that forgets the key would otherwise send real names.
    """

    def open_checked(saved: dict[str, Any] | None) -> Source:
        if saved:
            saved = dict(saved)
            _check_key(saved.pop(_FINGERPRINT, None), key)
        source = open_source(saved)
        return source if key is None else Pseudonymised(source, key)

    return open_checked


def _check_key(before: str | None, key: bytes | None) -> None:
    if before == (None if key is None else Pseudonyms(key).fingerprint):
        return
    if key is None:
        problem, fix = "a pseudonym key, and without it real names would be sent", "Give the same --pseudonym-key"
    elif before is None:
        problem, fix = "no pseudonym key, so every user would seem to be new", "Leave out --pseudonym-key"
    else:
        problem, fix = "another pseudonym key, so every user would seem to be new", "Give the earlier key"
    raise InputError(f"the saved state was made with {problem}. {fix}, or start with a new --state and --cluster.")
