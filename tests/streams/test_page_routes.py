"""The routes that were made for the web page."""

import csv
import io
import json
from datetime import datetime

import pytest

from connectors.feed.status import FeedStatus
from erelong_protocol.escaping import escape_text
from predictors.engine import grouping
from streams.http.page import export
from streams.http.router import ClusterRouter
from tests.streams.services import NOW, READ, as_lines, event, facts, history, http_service, in_loop, pair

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


def started(job_id, **fields):
    return event(job_id, kind="started", state="running", start_time=NOW, **fields)


async def queue(service, query=""):
    return (await service.ask(f"/v1/clusters/east/queue?{query}"))[1]["entries"]


def snapshot(clusters):
    return clusters.served()["east"].snapshot()


WORK = (
    *(event(f"10_{task}", array_id="10", user="ada", partition="long") for task in range(4)),
    event("11", user="ada", partition="short"),
    event("12", user="ada", partition="gpu", state="held", depends_on=["10_3"]),
    event("13", user="bo", state="held", depends_on=["12"]),
    *(event(f"14_{task}", array_id="14", user="bo") for task in range(2)),
    event("14_0", kind="ended", state="cancelled", array_id="14", user="bo"),
    started("10_0", array_id="10", user="ada", partition="long"),
)


@in_loop
async def test_the_queue_has_one_entry_for_an_array_or_one_users_workflow():
    async with http_service(*WORK) as service:
        before = await service.engines.call(snapshot)
        entries = await queue(service)
        kinds = [(entry["kind"], entry["id"]) for entry in entries]
        assert kinds == [("workflow", "12"), ("job", "11"), ("job", "13"), ("array", "14")]
        assert entries[0]["partitions"] == ["gpu", "long"]
        assert entries[0]["progress"] == (await service.ask("/v1/clusters/east/workflows/12"))[1]
        assert entries[3]["progress"] == (await service.ask("/v1/clusters/east/arrays/14"))[1]
        picks = {"state=running": ["12"], "state=running&partition=gpu": [], "user=bo&offset=1": ["14"]}
        for query, ids in (picks | {"job_id=10": ["12"], "job_id=14_1": ["14"], "array_id=10": ["10"]}).items():
            assert [entry["id"] for entry in await queue(service, query)] == ids, query
        await service.ask("/v1/clusters/east/usage")
        assert await service.engines.call(snapshot) == before


@in_loop
async def test_a_dag_goes_by_its_manager():
    rows = [{"job_id": "41", "local": True, "steps": [{"family": "merge", "count": 2, "depends_on": ["42"]}]}]
    rows.append({"job_id": "42", "workflow": "41"})
    told = json.dumps({"cluster": "east", "time": NOW, "kind": "queue", "queue": rows})
    async with http_service(started("41.0", array_id="41"), event("42.0", array_id="42"), told) as service:
        [dag] = await queue(service)
    assert (dag["kind"], dag["id"], dag["progress"]["tasks"]) == ("workflow", "41", {"pending": 1, "unsubmitted": 2})


@in_loop
async def test_a_large_arrays_progress_is_reused_for_a_minute_unless_it_changes_in_kind(monkeypatch):
    monkeypatch.setattr(grouping, "LARGE_JOBS", 2)

    async def issued_after(seconds, *lines):
        await service.apply(json.dumps({"cluster": "east", "time": NOW + seconds, "kind": "tick"}), *lines)
        return (await queue(service))[0]["progress"]["issued_at"] - NOW

    async with http_service(*WORK[:4]) as service:
        assert [await issued_after(seconds) for seconds in (0, 59, 60, 70)] == [0, 0, 60, 60]
        assert await issued_after(80, event("10_3", kind="held", time=NOW + 80, state="held", array_id="10")) == 80


@in_loop
async def test_usage_counts_each_partition_and_kind_of_gpu_and_leaves_room_for_maintenance():
    gpu = {"partition": "gpu", "gpus": 1, "time_limit_seconds": 1800}
    lines = (
        facts(),
        started("1", partition="long", cpus=16, time_limit_seconds=1800),
        started("2", partition="short", cpus=4, time_limit_seconds=1800),
        event("3", partition="long,short", cpus=32, time_limit_seconds=1800),
        event("4", partition="long", state="held", time_limit_seconds=10**6),
        started("5", **gpu),
        *(event(f"6_{task}", array_id="6", **gpu) for task in range(400)),
    )
    async with http_service(*lines) as east, http_service() as other:
        other.owners = {"east": east.url}
        usage = (await other.ask("/v1/clusters/east/usage"))[1]
    pools = {pool["partition"] or pool["gpu_type"] or pool["resource"]: pool for pool in usage["pools"]}
    fields = ("size", "unusable", "used", "used_by_others", "waiting", "waiting_jobs", "held_jobs")
    assert {name: [pool[field] for field in fields] for name, pool in pools.items()} == {
        "cpus": [48, 16, 22, 0, 832, 401, 1],
        "gpu": [16, 0, 2, 0, 800, 400, 0],
        "long": [32, 16, 16, 4, 32, 1, 1],
        "short": [32, 16, 4, 16, 32, 1, 0],
        "gpus": [4, 0, 1, 0, 400, 400, 0],
        "a100": [4, 0, 1, 0, 400, 400, 0],
    }
    assert [(one["partitions"], one["gpu_types"]) for one in usage["maintenance"]] == [(["gpu"], ["a100"])]
    load = pools["a100"]["expected"]
    assert (load[0], load[2:5], 2 < load[1] <= 4, 2 < load[5] <= 4) == (1, [2, 2, 2], True, True)
    assert pools["long"]["submitted"][2:] == [0] * 23


@in_loop
async def test_the_expected_load_counts_on_jobs_coming_as_they_have():
    async with http_service(as_lines(history("east", 900, wait=0, cpus=10))) as service:
        pool = (await service.ask("/v1/clusters/east/usage"))[1]["pools"][0]
    assert (pool["size"], pool["peak"], pool["submitted"]) == (None, 10, [0] * 25)
    assert pool["expected"] == pytest.approx([0] + [9] * 24, abs=0.15)
