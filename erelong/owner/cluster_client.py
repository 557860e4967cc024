"""One cluster of a running service, and whether its news is fresh."""

from __future__ import annotations

import time
from dataclasses import dataclass

from erelong.client import Client, ClientError
from erelong.owner import words
from erelong_protocol.messages import MAX_LISTED
from erelong_protocol.records import JobView


@dataclass(frozen=True)
class FeedStatus:
    """`as_of` is the time of the cluster's latest event. `doubt` says why its forecasts may be out of date.

    It `has_refused` if there was ever no room for a job.
    """

    cluster: str
    as_of: float
    doubt: str | None
    has_refused: bool


@dataclass(frozen=True)
class ClusterClient:
    """With no `cluster`, the service must have only one."""

    client: Client
    cluster: str | None
    stale_after_seconds: float

    def feed_status(self) -> FeedStatus:
        overview = self.client.status()
        names = sorted(overview.clusters)
        if not names:
            raise ClientError(f"{self.client.url} has heard of no cluster yet. Check that its connector runs.")
        if self.cluster is None and len(names) > 1:
            raise ClientError(f"{self.client.url} has the clusters {', '.join(names)}. Name one with --cluster.")
        cluster = self.cluster or names[0]
        if cluster not in names:
            raise ClientError(f"{self.client.url} has no cluster {cluster!r}, only {', '.join(names)}.")
        as_of, doubt = overview.clusters[cluster].now, None
        if (age := time.time() - as_of) > self.stale_after_seconds:
            doubt = f"the feed is stale: erelong last heard from {cluster} {words.duration(age)} ago"
        elif not overview.ready:
            doubt = "the service is still catching up"
        return FeedStatus(cluster, as_of, doubt, overview.clusters[cluster].refused > 0)

    def open_jobs(self, cluster: str, *, user: str | None = None, array_id: str | None = None) -> list[JobView]:
        """All of them, oldest first. One may be missed if others end meanwhile."""
        views: list[JobView] = []
        while True:
            page = self.client.jobs(cluster, user=user, array_id=array_id, limit=MAX_LISTED, offset=len(views))
            views += page.jobs
            if not page.jobs or len(views) >= page.total:
                return views
