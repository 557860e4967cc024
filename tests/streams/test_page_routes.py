"""The routes that were made for the web page."""

import csv
import io
from datetime import datetime

from connectors.feed.status import FeedStatus
from erelong_protocol.escaping import escape_text
from streams.http.page import export
from streams.http.router import ClusterRouter
from tests.streams.services import NOW, READ, event, http_service, in_loop, pair

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\t=1", "\r=1", "\N{FULLWIDTH EQUALS SIGN}1", 'a;"=1', "a\n=1"]


async def exported(service, cluster="east"):
    status, text = await service.ask(f"/v1/clusters/{cluster}/jobs.csv")
    assert (status, text[0]) == (200, "\N{BYTE ORDER MARK}")
    return text[1:]


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


@in_loop
async def test_the_files_need_no_token_allow_no_other_origin_and_name_no_path():
    async with http_service(event(), read_token=READ) as service:
        status, page = await service.ask("/")
        assert (status, "east" in page) == (200, False)
        policy = service.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'")
        assert {word for part in policy.split("; ") for word in part.split()[1:]} == {"'none'", "'self'", "'script'"}
        for name in ("absent.js", "..%2Ffiles.py", "%00"):
            assert (await service.ask(f"/page/{name}"))[0] == 404


@in_loop
async def test_the_feeds_health_sums_all_workers_and_names_those_that_are_gone():
    async with http_service() as east:
        async with http_service("not an event", "nor this") as west:
            east.owners, west.feed, west.caught_up = {"west": west.url}, FeedStatus("west", 5, {}), False
            await east.apply("{}")
            await west.engines.call(lambda clusters: setattr(clusters.shard().stats, "lag", 7))
            assert (await east.ask("/v1/feed"))[1] == {
                "workers": 2,
                "ready_workers": 1,
                "lag_messages": 7,
                "lost_messages": 0,
                "unreadable_records": 5,
                "rejected_events": 3,
                "unreachable": [],
            }
        health = (await east.ask("/v1/feed"))[1]
        assert (health["workers"], health["rejected_events"], health["unreachable"]) == (1, 1, [west.url])


@in_loop
async def test_the_export_has_each_jobs_ranges():
    started = event("2", kind="started", time=NOW + 50, start_time=NOW + 50, state="running")
    async with http_service(event(name='a "b", ø'), event("2"), started, event("3", state="held")) as service:
        waiting, running, held = rows(await exported(service))
        views = (await service.ask("/v1/clusters/east/jobs"))[1]["jobs"]
    assert (waiting["name"], waiting["submitted"], waiting["started"]) == ('a "b", ø', "2023-11-14T22:13:20Z", "")
    assert datetime.fromisoformat(waiting["start_p90"]).timestamp() == NOW + views[0]["current"]["wait_seconds"]["p90"]
    runtime = views[1]["current"]["runtime_seconds"]["p50"]
    assert datetime.fromisoformat(running["end_p50"]).timestamp() == NOW + 50 + runtime
    assert (running["start_p50"], running["runtime_seconds_p50"]) == ("", str(runtime))
    assert (held["start_p50"], held["end_p50"]) == ("", "")


@in_loop
async def test_no_exported_text_is_a_formula_however_it_is_split():
    fields = ("user", "name", "partition", "reason")
    async with http_service(*(event(text, "=c", **dict.fromkeys(fields, text)) for text in FORMULAS)) as service:
        text = await exported(service, "=c")
    for row, formula in zip(rows(text), FORMULAS, strict=True):
        assert {row[field].replace("'", "") for field in (*fields, "job_id")} == {escape_text(formula)}
    for delimiter in ",;\t":
        cells = [cell for line in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) for cell in line]
        assert [cell for cell in cells if cell.lstrip(' \t\r\n"').startswith((*"=+-@", FORMULAS[7]))] == []


@in_loop
async def test_the_export_spells_out_control_characters():
    text = "é\x1b[2J\x00\x9b\u202e\r\n"
    async with http_service(event(text, user=text, name=text, partition=text, reason=text)) as service:
        header, line, end = (await exported(service)).split("\r\n")
    assert (line.isprintable(), end) == (True, "")
    assert line.count(r"é\x1b[2J\x00\x9b\u202e\r\n") == 5
    assert "job_id" in header


@in_loop
async def test_the_export_misses_no_job_while_others_end(monkeypatch):
    async with http_service(*(event(str(n)) for n in range(12))) as service:
        ending, ask = iter(range(12)), ClusterRouter.jobs

        async def after_an_end(*args):
            await service.apply(event(str(next(ending)), kind="ended", state="cancelled"))
            return await ask(*args)

        monkeypatch.setattr(export, "MAX_LISTED", 3)
        monkeypatch.setattr(ClusterRouter, "jobs", after_an_end)
        assert [int(row["job_id"]) for row in rows(await exported(service))] == list(range(next(ending), 12))


@in_loop
async def test_any_worker_exports_any_cluster():
    async with pair() as (east, _):
        assert [row["user"] for row in rows(await exported(east, "west%20%C3%B8"))] == ["ada"]
        assert (await east.ask("/v1/clusters/north/jobs.csv"))[0] == 404
        assert (await east.ask("/v1/clusters/east/jobs.csv?limit=5"))[0] == 400
