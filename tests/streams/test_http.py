"""Who gets in, taking in events, and asking other workers."""

import asyncio
import gzip
import json
import re
import socket
import subprocess
import time

import pytest

from erelong.cli.options.client import own_name
from streams.errors import ServiceError
from streams.http import peers
from streams.http.access import Access
from streams.http.routes import ROUTES
from streams.http.routes.events import MAX_BATCH_BYTES, MAX_BATCH_EVENTS
from tests.processes import PATIENCE
from tests.streams.services import INGEST, NOW, READ, WEST_JOB, event, http_service, in_loop, pair, path_of
from tests.test_docs import ROOT, lines_of

OPEN = ("/", "/page/main.js", "/runbook", "/healthz", "/readyz")


@pytest.mark.parametrize(
    ("host", "rules", "hint"),
    [
        ("0.0.0.0", {}, "not loopback"),
        ("::", {"ingest_token": INGEST}, "not loopback"),
        ("127.example.org", {}, "not loopback"),
        ("0.0.0.0", {"operator_token": READ}, "not loopback"),
        ("127.0.0.1", {"read_token": READ, "operator_token": READ}, "read and operator tokens are the same"),
        ("127.0.0.1", {"proxy_users": ("no such user",)}, "no account"),
        ("127.0.0.1", {"proxy_users": (own_name(),)}, "an account of its own"),
        ("127.0.0.1", {"read_token": "short"}, "16 or more"),
        ("127.0.0.1", {"read_token": READ, "ingest_token": READ}, "the same"),
        ("127.0.0.1", {"read_token": READ, "allow_anonymous": True}, "contradict"),
    ],
)
def test_an_unsafe_combination_is_refused_before_anything_listens(host, rules, hint):
    with pytest.raises(ServiceError, match=hint):
        Access(listen=(host, 0), **rules)


def test_a_token_or_an_opt_out_allows_any_address_and_no_token_is_printed():
    assert Access(listen=("0.0.0.0", 0), allow_anonymous=True).read_token is None
    assert not Access(listen=("0.0.0.0", 0), private=True).needs_no_token
    assert "0123" not in repr(Access(listen=("0.0.0.0", 0), read_token=READ, ingest_token=INGEST))


@in_loop
async def test_each_route_needs_its_own_token_except_the_probes_and_the_pages_files():
    async with http_service(event(), read_token=READ, ingest_token=INGEST, private=True) as service:
        for route in ROUTES:
            path = path_of(route, cluster="east", job_id="1", file="main.js")
            right = "any" if path in OPEN else INGEST if path == "/v1/events" else READ
            for token in (None, READ, INGEST, READ[:-1], f"{READ}ø"):
                status, _ = await service.ask(path, token=token, method=route.method)
                assert (status == 401) == (right not in ("any", token)), (path, token)
                assert ("WWW-Authenticate" in service.headers) == (status == 401)
        assert await service.ask("/readyz") == (200, {"ready": True})
        assert (await service.ask("/v1/status", **{"Erelong-Forwarded": "1"}))[0] == 401


@in_loop
async def test_with_no_token_a_foreign_host_name_is_refused():
    async with http_service() as closed, http_service(allow_anonymous=True) as opened:
        for host, status in [("localhost:80", 200), ("[::1]:80", 200), ("127.0.0.1", 200), ("rebound.example", 403)]:
            assert (await closed.ask("/v1/status", Host=host))[0] == status
            assert (await opened.ask("/v1/status", Host=host))[0] == 200


@in_loop
async def test_events_are_off_until_there_is_an_ingest_token():
    async with http_service(read_token=READ) as service:
        assert (await service.ask("/v1/events", event(), READ))[0] == 403
        assert service.ingested == []


@in_loop
async def test_events_are_taken_as_lines_or_as_one_indented_object():
    async with http_service(ingest_token=INGEST) as service:
        scripted = json.loads(event("3")) | {"script": "export KEY=hunter2"}
        assert await service.ask("/v1/events", f"{event()}\r\n\r\n{event('2')}\r\n", INGEST) == (200, {"accepted": 2})
        assert await service.ask("/v1/events", json.dumps(scripted, indent=2), INGEST) == (200, {"accepted": 1})
        assert [(one.job.job_id, one.script) for one in service.ingested] == [
            ("1", None),
            ("2", None),
            ("3", "export KEY=hunter2"),
        ]
        assert (await service.ask("/v1/clusters/east/jobs/3"))[0] == 200


@in_loop
async def test_the_manuals_commands_send_an_event_read_with_a_token_and_export(tmp_path):
    def run(page, word, service=None):
        [line] = [line for line in lines_of(ROOT / "docs" / page) if word in line]
        line = line.replace("127.0.0.1:8642", service.url) if service else line
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": PATIENCE}
        return asyncio.to_thread(lambda: subprocess.run(line, shell=True, check=True, **options).stdout)

    example = re.search(r"```json\n(.*?)```", (ROOT / "docs" / "reference.md").read_text(), re.S)[1]
    (tmp_path / "events.jsonl").write_text(example)
    (tmp_path / "ingest-token").write_text(INGEST)
    await run("security.md", "> read-token")
    async with http_service(read_token=(tmp_path / "read-token").read_text().strip(), ingest_token=INGEST) as service:
        assert json.loads(await run("security.md", "/v1/events", service)) == {"accepted": 1}
        assert json.loads(await run("security.md", "/v1/clusters", service))["clusters"] == ["demo"]
    async with http_service(example) as service:
        await run("page.md", "jobs.csv", service)
    assert (tmp_path / "jobs.csv").read_text().splitlines()[1].startswith("demo,4711,ada,")


@in_loop
async def test_each_bad_line_is_reported_and_none_of_its_batch_is_stored():
    release = {"cluster": "east", "time": NOW, "kind": "release", "release": {"model": "trees", "cut": 1}}
    bad = {
        "{": "not JSON",
        event(cpus="many"): "cpus",
        json.dumps(release): "only a trainer",
        event(time=int(time.time()) + 10**6): "after its arrival",
        event(name="x" * 300_000): "limit",
    }
    async with http_service(ingest_token=INGEST) as service:
        status, answer = await service.ask("/v1/events", "\n".join([event(), *bad]), INGEST)
        assert (status, service.ingested) == (400, [])
        assert "none was stored. Line 2: not JSON" in answer["error"]
        assert [one["line"] for one in answer["rejected"]] == [2, 3, 4, 5, 6]
        assert all(hint in one["reason"] for one, hint in zip(answer["rejected"], bad.values(), strict=True))


@in_loop
async def test_a_batch_has_limits_that_compression_does_not_lift():
    async with http_service(ingest_token=INGEST) as service:
        assert (await service.ask("/v1/events", "", INGEST))[0] == 400
        assert (await service.ask("/v1/events", "{}\n" * (MAX_BATCH_EVENTS + 1), INGEST))[0] == 413
        packed = gzip.compress(b" " * (MAX_BATCH_BYTES + 1))
        assert (await service.ask("/v1/events", packed, INGEST, **{"Content-Encoding": "gzip"}))[0] == 413


@in_loop
async def test_any_worker_answers_as_the_owner_does():
    async with pair(read_token=READ) as (east, west):
        questions = [(WEST_JOB, None), (f"{WEST_JOB}0", None), ("/v1/forecast", {"cluster": "west ø", "cpus": 4})]
        answers = [await east.ask(path, body, READ) for path, body in questions]
        assert answers == [await west.ask(path, body, READ) for path, body in questions]
        assert [status for status, _ in answers] == [200, 404, 200]
        assert list((await east.ask("/v1/status", token=READ))[1]["clusters"]) == ["east", "west ø"]
        for path, body, status in [("/v1/forecast", {}, 400), ("/v1/clusters/north/jobs/1", None, 404)]:
            got, answer = await east.ask(path, body, READ)
            assert (got, answer["error"][-12:]) == (status, "east, west ø")


@in_loop
async def test_the_only_cluster_need_not_be_named_on_a_worker_that_has_none():
    async with http_service() as idle, http_service(event()) as east:
        idle.owners = {"east": east.url}
        assert (await idle.ask("/v1/forecast", {"cpus": 4}))[1]["cluster"] == "east"


@in_loop
async def test_a_takeover_is_503_with_retry_after():
    async with pair() as (east, west):
        west.owners["west ø"] = east.url  # each takes the other for the owner
        assert ((await east.ask(WEST_JOB))[0], east.headers["Retry-After"]) == (503, "2")
        east.owners, east.caught_up = {}, False  # it is the owner now, and still loading
        assert ((await east.ask(WEST_JOB))[0], east.headers["Retry-After"]) == (503, "2")


@in_loop
async def test_a_worker_that_hangs_or_is_gone_is_named(monkeypatch):
    monkeypatch.setattr(peers, "PEER_SECONDS", 0.2)
    async with http_service(event()) as east:
        with socket.create_server(("127.0.0.1", 0)) as silent:
            east.owners["west ø"] = url = f"http://127.0.0.1:{silent.getsockname()[1]}"
            assert (await east.ask(WEST_JOB))[0] == 503
        assert (await east.ask(WEST_JOB))[0] == 503
        assert (await east.ask("/v1/forecast", {}))[0] == 503
        overview = (await east.ask("/v1/status"))[1]
        assert (list(overview["clusters"]), overview["unreachable"]) == (["east"], [url])


@in_loop
async def test_workers_with_different_tokens_say_so():
    async with http_service(read_token=READ) as east, http_service(read_token=READ.upper()) as west:
        east.owners["west ø"] = west.url
        status, answer = await east.ask(WEST_JOB, token=READ)
        assert (status, "tokens differ" in answer["error"]) == (502, True)
