"""Labelling a feed's events with the cluster's name, its scheduler, and who may see which jobs."""

from __future__ import annotations

import dataclasses
import logging
import time
from collections.abc import Callable, Collection
from contextlib import closing
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from connectors import dcsim
from connectors.errors import InputError
from connectors.feed.migration import migrate
from connectors.feed.state import position_errors
from connectors.feed.status import FeedStatus
from connectors.htcondor.formats import FORMATS as HTCONDOR_FORMATS
from connectors.parsing.options import ReadOptions
from connectors.slurm.config import AbsentError, ConfigWatcher
from connectors.slurm.formats import FORMATS as SLURM_FORMATS
from erelong_protocol.records import Event, RecordError, Site
from erelong_protocol.scheduler_id import SchedulerId, check_scheduler

if TYPE_CHECKING:
    from connectors.feed.live import Feed

log = logging.getLogger(__name__)

_FORMATS_BY_SCHEDULER: dict[str, Collection[str]] = {
    "slurm": SLURM_FORMATS,
    "htcondor": HTCONDOR_FORMATS,
    "pbs": ("pbs",),
    "dcsim": dcsim.FORMATS,
}
_STOCK_NAMES = ("", "cluster", "linux", "localhost", "slurm")
"""The cluster names of example configurations, which many sites keep."""


@dataclasses.dataclass(frozen=True)
class SiteOptions:
    """An operator's options for a site. `replaces` is the scheduler that it had before it moved.

    `seeded` is the cluster that a new service was given state for. It overrides the scheduler's own name.
    """

    private: Literal["auto", "yes", "no"] = "auto"
    operators: tuple[str, ...] = ()
    replaces: str | None = None
    seeded: str | None = None


class Identity(Struct, frozen=True):
    """The names that events are labelled with. They are stored with the position, under `site`."""

    cluster: str | None = None
    scheduler: str | None = None


def identity_in(position: dict[str, Any]) -> Identity:
    with position_errors():
        return msgspec.convert(migrate(position)["site"], Identity)


def renamed_position(position: dict[str, Any], old: str, new: str | None) -> dict[str, Any]:
    """The position once the cluster `old` is called `new`. That of a removed one is the start."""
    position = migrate(position)
    identity = identity_in(position)
    if identity.cluster != old:
        return position
    return {} if new is None else position | {"site": msgspec.to_builtins(replace(identity, cluster=new))}


def _scheduler_kind(formats: Collection[str]) -> str:
    """The kind of scheduler that writes these formats, or an empty string."""
    return next((kind for kind, own in _FORMATS_BY_SCHEDULER.items() if any(name in own for name in formats)), "")


def _scheduler(kind: str, origin: str | None, watcher: ConfigWatcher) -> SchedulerId:
    """The scheduler of some logs. The local Slurm's configuration is not used for logs copied from another cluster."""
    config = watcher.config
    if kind == "slurm" and config and (origin or config.name).lower() == config.name.lower():
        return SchedulerId.of(kind, origin or config.name, config.controller)
    return SchedulerId.of(kind, _host(origin))


def _host(origin: str | None) -> str:
    """HTCondor's history may call a schedd `name@host`, where its event log has only the host."""
    return (origin or "").rpartition("@")[2]


def default_cluster_name(scheduler: SchedulerId) -> str:
    """The name of a scheduler's cluster, where nobody chose one."""
    return scheduler.name if scheduler.name and scheduler.name.isprintable() else ReadOptions.cluster


def site_of_history(
    formats: Collection[str], origin: str | None, options: SiteOptions
) -> tuple[SchedulerId, Site | None]:
    """The scheduler of these logs and its privacy rules, as a service that followed them here would find them."""
    kind = _scheduler_kind(formats)
    watcher = _read_config_once(kind)
    return _scheduler(kind, origin, watcher), _privacy_rules(options, watcher)


def local_rules(options: SiteOptions, *, expected: bool) -> Site | None:
    """The privacy rules of a log followed here, for state that has none. `None` if Slurm does not answer."""
    watcher = _read_config_once("slurm")
    rules = _privacy_rules(options, watcher, expected=expected) or Site()
    if watcher.error and rules.private and options.private == "auto":
        log.warning("%s. No job is shown until a source sends rules, or --private-data is given.", watcher.error)
        return None
    return rules


def _read_config_once(kind: str) -> ConfigWatcher:
    with closing(ConfigWatcher(time.monotonic)) as watcher:
        while kind == "slurm" and not watcher.rounds:
            watcher.step()
            time.sleep(0.005)
    return watcher


def _privacy_rules(options: SiteOptions, watcher: ConfigWatcher | None, *, expected: bool = False) -> Site | None:
    """The privacy rules, if known. A Slurm that is there, or `expected` to be, and does not answer is private."""
    site = watcher.config.site if watcher and watcher.config else None
    no_answer = watcher and watcher.error and (expected or site or not isinstance(watcher.error, AbsentError))
    if options.private == "no":
        return Site()
    if options.private == "yes" or no_answer or (site and site.private):
        site = site if site and site.private else Site(private=True, operators=("root",))
        return replace(site, operators=tuple(sorted({*site.operators, *options.operators})))
    return site


class SiteSource:
    """A feed whose events are labelled with their cluster and scheduler, and as private where the site is.

    Where the rules are known, a `site` event comes first, and again each time that Slurm was asked: a consumer
    may have missed the first. No event of Slurm's goes out until it has been asked once.
    """

    def __init__(
        self,
        open_feed: Callable[[ReadOptions, dict[str, Any] | None], Feed],
        options: ReadOptions,
        site: SiteOptions,
        saved: dict[str, Any] | None,
        *,
        polled: bool,
        clock: Callable[[], float] = time.time,
    ) -> None:
        saved = saved and migrate(saved)
        self._site, self._polled, self._clock = site, polled, clock
        self._is_name_given = options.cluster_given or options.cluster != ReadOptions.cluster
        self._identity = identity_in(saved) if saved else Identity(None if self._is_name_given else site.seeded)
        if self._is_name_given:
            if self._identity.cluster not in (None, options.cluster):
                raise InputError(
                    f"the saved state is for cluster {self._identity.cluster!r}. Give that --cluster or another "
                    "--state, or change its name with `erelong clusters rename`."
                )
            self._identity = replace(self._identity, cluster=options.cluster)
        own = options
        if saved:
            # The feed keeps the name that it began with, which also picks its jobs from a log of several clusters.
            own = dataclasses.replace(options, cluster=saved["cluster"])
            saved = {key: value for key, value in saved.items() if key != "site"}
        self._feed = open_feed(own, saved)
        self._origin = self._feed.origin
        name = SchedulerId.parse(self._identity.scheduler).name
        if site.replaces and name and SchedulerId.of("", _host(self._origin)).name not in ("", name):
            self._feed.close()
            self._feed = open_feed(options, None)  # or it would pass over the new name's jobs as another cluster's
        self._watcher = ConfigWatcher(clock)
        self._position = self._feed.snapshot()
        self._held: list[Event] | None = None
        self._rules: Site | None = None
        self._started = False
        self._identified_round = self._announced_round = -1
        self._has_jobs = self._warned = False

    @property
    def caught_up(self) -> bool:
        return self._feed.caught_up and self._held is None

    @property
    def status(self) -> FeedStatus:
        return self._feed.status._replace(cluster=self._identity.cluster or "")

    def next_batch(self) -> list[Event]:
        kind = "slurm" if self._polled else _scheduler_kind(self._feed.formats)
        watcher = self._watcher if kind == "slurm" or not self._feed.formats else None
        if watcher:
            watcher.step()
            if not watcher.rounds:
                return []
        if not self._started:
            self._started = True
            return self._feed.next_batch()  # which is empty, so that the position is stored first
        events = self._held or self._feed.next_batch()
        kind = "slurm" if self._polled else _scheduler_kind(self._feed.formats)
        before, self._held = self._identity, None
        stated = self._site.private != "auto" or (kind == "slurm" and self._watcher.config is not None)
        if events or before.scheduler or (before.cluster and stated):
            self._identify(kind, events)
        if self._identity != before:
            self._held = events  # until the identity is stored, so that a crash can't lead to another
            return []
        return self._labelled(self._site_event(kind) + events) if before.scheduler else []

    def snapshot(self) -> dict[str, Any]:
        if not self._held:
            self._position = self._feed.snapshot()
        return self._position | {"site": msgspec.to_builtins(self._identity)}

    def close(self) -> None:
        self._watcher.close()
        self._feed.close()

    def _identify(self, kind: str, events: list[Event]) -> None:
        """Bring the identity up to date, after each answer of Slurm's and at this run's first job."""
        first = None if self._has_jobs else next((event for event in events if event.job), None)
        if first is None and self._identified_round == self._watcher.rounds:
            return
        self._identified_round, self._has_jobs = self._watcher.rounds, self._has_jobs or first is not None
        known, found = self._identity.scheduler, _scheduler(kind, self._origin or self._feed.origin, self._watcher)
        cluster = self._identity.cluster or default_cluster_name(found)
        try:
            # It is this position's own first job, so that need not be compared.
            plain = SchedulerId.parse(known)._replace(first_job="")
            scheduler = SchedulerId.parse(check_scheduler(cluster, str(plain), str(found), self._site.replaces))
        except RecordError as error:
            raise InputError(str(error)) from None
        first_job = "" if self._is_name_given else SchedulerId.parse(known).first_job
        nameless = not (self._is_name_given or scheduler.host) and scheduler.name in _STOCK_NAMES and kind != "dcsim"
        if nameless and not first_job and first and first.job:
            first_job = f"job {first.job.job_id[:40]} of {first.job.submit_time or first.time:.0f}"
        if cluster != self._identity.cluster:
            log.info("The cluster is named %r. --cluster chooses another name at the first start.", cluster)
        self._identity = Identity(cluster, str(SchedulerId.of(*scheduler[:3], first_job)))

    def _site_event(self, kind: str) -> list[Event]:
        watcher = self._watcher if kind == "slurm" else None
        if self._announced_round == self._watcher.rounds and self._rules:
            return []
        expected = self._polled or bool(SchedulerId.parse(self._identity.scheduler).host)
        before, self._rules = self._rules, _privacy_rules(self._site, watcher, expected=expected)
        self._announced_round = self._watcher.rounds
        if self._rules is None:
            return []
        if no_answer := bool(watcher and watcher.error and self._rules.private and self._site.private == "auto"):
            if not self._warned:
                advice = "Until Slurm says otherwise, users see only their own jobs. --private-data no overrules that."
                log.warning("%s. %s", self._watcher.error, advice)
        elif self._rules.private and (self._warned or not (before and before.private)):
            log.info("The site is private: users see only their own jobs.")
        self._warned = no_answer
        return [Event(cluster=ReadOptions.cluster, time=int(self._clock()), kind="site", site=self._rules)]

    def _labelled(self, events: list[Event]) -> list[Event]:
        cluster, scheduler = self._identity.cluster, self._identity.scheduler
        private, replaces = bool(self._rules and self._rules.private), self._site.replaces
        return [
            replace(
                event,
                cluster=cluster,
                job=event.job if event.cluster == cluster else event.job and replace(event.job, cluster=cluster),
                scheduler=scheduler,
                replaces=replaces,
                private=private,
            )
            for event in events
        ]
