"""The paths of the routes and the page, for a client and for a worker that passes a question on."""

from __future__ import annotations

from urllib.parse import quote, urlencode


def cluster_path(cluster: str, *parts: str) -> str:
    """The path of a route about one cluster. Names and ids may hold any character."""
    return "/".join(["/v1/clusters", *(quote(part, safe="") for part in (cluster, *parts))])


def page_path(cluster: str, **shown: str) -> str:
    """The address on the web page of a `job`, or of a filter such as `user`."""
    return f"/#{urlencode({'cluster': cluster, **shown})}"
