import json

import pytest

from predictors.records import Forecast
from streams.access import Access
from streams.clusters import MAX_CLUSTERS, MAX_EVENT_BYTES, Clusters, Rejection
from streams.config import Config
from tests.streams.inputs import submitted

NOW = 1_700_000_000


@pytest.fixture
def clusters(tmp_path):
    return Clusters(Config(state=tmp_path, access=Access(listen=("127.0.0.1", 0))))


def test_a_bad_line_costs_only_itself(clusters):
    first, bad, last = clusters.apply(b"\n".join([submitted("1"), b"{oops", b"", submitted("2")]), NOW, "here")
    assert (first.job_id, last.job_id) == ("1", "2")
    assert (bad.origin, bad.text) == ("here, line 2", "{oops")
    assert clusters.rejected == 1


def test_one_event_may_span_lines(clusters):
    [forecast] = clusters.apply(json.dumps(json.loads(submitted("1")), indent=2).encode(), NOW, "here")
    assert isinstance(forecast, Forecast)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"", "not JSON"),
        (b"\xff\xfe\x00", "not JSON"),
        (b"[]", "object"),
        (b'{"cluster": "sim", "time": NaN, "kind": "tick"}', "not JSON"),
        (b'{"cluster": "sim", "time": "noon", "kind": "tick"}', "time"),
        (b'{"schema": 2, "cluster": "sim", "time": 1, "kind": "tick"}', "schema"),
        (b'{"cluster": "sim", "time": 1, "kind": "ended"}', "needs a `job`"),
        (submitted("1", time=NOW + 86_401), "more than a day after"),
        pytest.param(submitted("1" * MAX_EVENT_BYTES), "the limit is", id="oversized"),
    ],
)
def test_a_rejected_event_gives_its_reason_and_founds_no_cluster(clusters, message, reason):
    [rejection] = clusters.apply(message, NOW, "here")
    assert reason in rejection.reason
    assert len(rejection.text) <= 1000
    assert clusters.served() == {}


def test_the_number_of_clusters_is_limited(clusters):
    ticks = [json.dumps({"cluster": f"c{n}", "time": NOW, "kind": "tick"}) for n in range(MAX_CLUSTERS + 1)]
    [rejection] = clusters.apply("\n".join(ticks).encode(), NOW, "here")
    assert isinstance(rejection, Rejection)
    assert len(clusters.served()) == MAX_CLUSTERS


def test_a_cluster_whose_partition_has_moved_is_not_answered_for(clusters):
    clusters.apply(submitted("1", cluster="a"), NOW, "here", partition=0)
    clusters.apply(submitted("1", cluster="b"), NOW, "here", partition=1)
    clusters.assign({1})
    assert list(clusters.served()) == ["b"]
    clusters.assign({0, 1})
    assert list(clusters.served()) == ["a", "b"]
