"""What each caller sees of a private cluster, from the worker that has it and through another."""

import asyncio
import csv
import io
import json
from contextlib import asynccontextmanager

import pytest

from erelong import Client
from erelong.client import ClientError
from erelong.owner.cluster_client import ClusterClient
from erelong.owner.eta import look_up
from erelong_protocol.records import Job
from predictors.transfer.runs import identity_of
from streams.http.access import Access
from streams.http.privacy import MIN_GROUP_JOBS
from streams.http.router import open_router
from streams.http.routes import ROUTES
from streams.worker.request_reply import reply_to
from tests.streams.services import (
    BODIES,
    NOW,
    OPERATOR,
    PROXY,
    READ,
    RELAYED,
    as_lines,
    event,
    history,
    http_service,
    in_loop,
    path_of,
    site,
)

JOBS = "/v1/clusters/east/jobs"
ADA = {"user": "ada", "name": "secret-fit", "account": "secret-physics"}
TOKENS = {"read_token": READ, "operator_token": OPERATOR, "proxy_token": PROXY}
EVENTS = (
    site(operators=["olga"], coordinators={"secret-physics": ["cora"]}),
    as_lines(history("east", 4321, count=12, **ADA)),
    event("1", **ADA),
    event("2", user="bo", name="scan", account="bio"),
    event("3", **ADA | {"account": "secret-other"}, array_id="3"),
    event("4", user="cora", account="bio"),
    event("5"),
)


@asynccontextmanager
async def private(forwarded=False, events=EVENTS, **rules):
    """The worker to ask."""
    options = {"members": ("last2", "grtp"), **TOKENS, **rules}
    async with http_service(*events, **options) as owner, http_service(**options) as other:
        other.owners = {"east": owner.url}
        yield other if forwarded else owner


def ask(service, user, path, body=None):
    return service.ask(path, body, PROXY, **{"X-Forwarded-User": user})


either_worker = pytest.mark.parametrize("forwarded", [False, True], ids=["direct", "forwarded"])


@either_worker
@in_loop
async def test_owners_coordinators_and_operators_see_the_jobs_that_slurm_shows_them(forwarded):
    async with private(forwarded) as service:
        for user, ids in {"ada": "13", "bo": "2", "cora": "14", "olga": "12345", "zoë": ""}.items():
            listed = (await ask(service, user, JOBS))[1]
            assert ([view["job"]["job_id"] for view in listed["jobs"]], listed["total"]) == (list(ids), len(ids))
            exported = csv.DictReader(io.StringIO((await ask(service, user, f"{JOBS}.csv"))[1]))
            assert [row["job_id"] for row in exported] == list(ids)
            queue = (await ask(service, user, "/v1/clusters/east/queue"))[1]
            assert ([entry["id"] for entry in queue["entries"]], queue["total"]) == (list(ids), len(ids))
            usage = (await ask(service, user, "/v1/clusters/east/usage"))[1]
            assert (usage["hidden"], bool(usage["pools"])) == (user != "olga", user == "olga")
            for path in (f"{JOBS}/{{}}", f"{JOBS}/{{}}/explanation"):
                assert "".join([k for k in "12345" if (await ask(service, user, path.format(k)))[0] == 200]) == ids
        assert (await ask(service, "cora", f"{JOBS}?limit=1&offset=1"))[1]["jobs"][0]["job"]["job_id"] == "4"
        assert (await service.ask(JOBS, token=OPERATOR))[1]["total"] == 5
        rights = (await ask(service, "cora", "/v1/clusters/east/rights"))[1]
        assert rights == {"user": "cora", "jobs": "own", "accounts": ["secret-physics"], "pseudonyms": False}


@either_worker
@in_loop
async def test_no_answer_reveals_another_users_job_or_that_there_is_one(forwarded):
    async with private(forwarded) as service:
        for route in (route for route in ROUTES if route.needs == "read" and route.method == "GET"):
            for job_id in ("1", "2", "h11"):
                _, answer = await ask(service, "bo", path_of(route, cluster="east", job_id=job_id))
                assert not any(word in str(answer) for word in ("secret-", "'ada'", ",ada,")), route.path
        for tail in ("", "/explanation"):
            hidden, absent = [await ask(service, "bo", f"{JOBS}/{job_id}{tail}") for job_id in ("h11", "h99")]
            assert (hidden[0], hidden[1]["error"].replace("h11", "h99")) == (404, absent[1]["error"])
        for query in ("user=ada", "array_id=3"):
            assert (await ask(service, "bo", f"{JOBS}?{query}"))[1] == {"jobs": [], "total": 0}
        # To a new user, last2 gives the runtime of the cluster's last jobs.
        assert (await ask(service, "olga", f"{JOBS}/2"))[1]["current"]["members"]["runtime_seconds"]["last2"]
        own = (await ask(service, "bo", f"{JOBS}/2"))[1]
        assert (own["job"]["name"], own["current"]["members"], own["forecast"]["members"]) == ("scan", {}, {})


@either_worker
@in_loop
async def test_only_a_jobs_owner_sees_its_similar_jobs_and_only_an_operator_the_queue(forwarded):
    async with private(forwarded) as service:
        told = {user: (await ask(service, user, f"{JOBS}/1/explanation"))[1] for user in ("ada", "cora", "olga")}
    assert (told["olga"]["similar_jobs"][0]["job_id"], told["olga"]["standing"]["jobs_ahead"]) == ("h11", 0)
    assert told["ada"] == told["olga"] | {"standing": None}
    assert told["cora"] == told["ada"] | {"similar_jobs": [], "catalogue": None}


@either_worker
@in_loop
async def test_a_what_if_is_in_the_callers_own_name(forwarded):
    async with private(forwarded) as service:
        for path, body in BODIES.items():
            statuses = [(await ask(service, user, path, body))[0] for user in ("ada", "olga", "bo", "cora")]
            assert statuses == [200, 200, 403, 403], path
        job = {"cluster": "east", "name": "secret-fit", "account": "secret-physics"}
        named, unnamed = [await ask(service, "ada", "/v1/outlook", {"job": one}) for one in (job | ADA, job)]
        assert (named[1]["similar_jobs"], unnamed) == (12, named)
        assert (await ask(service, "bo", "/v1/explain", job))[1]["similar_jobs"] == []


@in_loop
async def test_naming_anothers_job_or_account_changes_no_what_if():
    shape = {"cpus": 2, "time_limit_seconds": 10_000}
    others = (
        history("east", runtime, count=150, **shape, user=user, name=f"{user}-fit", account=user)
        for user, runtime in (("ada", 9000), ("cy", 20))
    )
    mixed = []
    for events in others:  # each history numbers its jobs alike
        mixed += [json.loads(line.replace('"h', f'"{events[0].job.user}')) for line in as_lines(events).splitlines()]
    lines = "\n".join(json.dumps(one) for one in sorted(mixed, key=lambda one: one["time"]))
    probes = [{"name": "unheard-of"}, {"name": "ada-fit"}, {"attributes": {"command": "ada-fit"}}]
    probes.append({"name": "unheard-of", "account": "ada"})
    async with http_service(site(operators=["olga"]), lines, **TOKENS) as service:

        async def runtimes(user):
            answers = [await ask(service, user, "/v1/forecast", shape | probe | {"user": "bo"}) for probe in probes]
            return {json.dumps(answer["runtime_seconds"]) for _, answer in answers}

        assert len(await runtimes("olga")) > 1
        assert len(await runtimes("bo")) == 1


@either_worker
@in_loop
async def test_the_read_token_opens_totals_but_no_job(forwarded):
    async with private(forwarded) as service:
        for route in (route for route in ROUTES if route.needs == "read"):
            path = path_of(route, cluster="east", job_id="1")
            status, answer = await service.ask(path, BODIES.get(path), READ, **RELAYED)
            if path in BODIES or any(part in path for part in ("/jobs", "/queue", "/arrays", "/work", "/families")):
                assert (status, "only their own jobs" in answer["error"]) == (401, True), path
            else:
                assert (status, "secret-" in str(answer)) == (200, False), path


@in_loop
async def test_forecasts_of_the_moment_leave_out_small_groups():
    crowd = [event(str(k), partition="busy") for k in range(MIN_GROUP_JOBS)]
    async with private(events=[site(operators=["olga"]), *crowd, event("lone", partition="quiet")]) as service:
        for user, partitions in {"bo": ["busy"], "olga": ["busy", "quiet"]}.items():
            trends = (await ask(service, user, "/v1/clusters/east/trends"))[1]
            assert [row["partition"] for row in trends["current"]] == partitions
            metrics = (await ask(service, user, "/metrics"))[1]
            assert [name for name in ("busy", "quiet") if f'partition="{name}"' in metrics] == partitions


@in_loop
async def test_the_rules_follow_the_site_events_unless_the_service_is_private():
    async with private(events=EVENTS[2:]) as service, private(events=EVENTS[2:], private=True) as strict:
        for rules, total in [(site(private=False), 5), (site(), 1), (site(operators=["bo"]), 5), (site(), 1)]:
            await service.apply(rules)
            assert (await ask(service, "bo", JOBS))[1]["total"] == total
        await strict.apply(site(private=False))
        assert (await ask(strict, "bo", JOBS))[1]["total"] == 1
        assert (await strict.ask(JOBS, token=READ, **RELAYED))[0] == 401


@in_loop
async def test_no_job_is_shown_until_the_rules_are_known():
    async with private(events=EVENTS[2:]) as service:
        await service.engines.call(lambda clusters: clusters.shard().rules_unknown.add("east"))
        assert ((await ask(service, "bo", f"{JOBS}/1"))[0], service.headers["Retry-After"]) == (503, "2")
        await service.apply(site(private=False))
        assert (await ask(service, "bo", f"{JOBS}/1"))[0] == 200


@in_loop
async def test_only_a_worker_with_all_rights_may_say_who_asks():
    async with private() as service:
        for claim in ('{"scope": "all"}', '{"user": "ada"}', "1"):
            for token in (READ, PROXY):
                status, answer = await service.ask(JOBS, token=token, **RELAYED, **{"Erelong-Forwarded": claim})
                assert (status, "same --operator-token-file" in answer["error"]) == (502, True)


@either_worker
@in_loop
async def test_questions_over_kafka_name_nobody_and_are_refused_unless_trusted(forwarded):
    async with private(forwarded) as service:
        for trusted, status in ((False, 401), (True, 200)):
            access = Access(listen=("127.0.0.1", 0), trust_requests=trusted, **TOKENS)
            async with open_router(access, service.engines, service) as router:
                for path, body in BODIES.items():
                    request = json.dumps({"id": "q", path.removeprefix("/v1/"): body}).encode()
                    reply = await reply_to(b"", request, 0, router)
                    assert reply.status == status, reply


@in_loop
async def test_an_open_cluster_shows_a_run_on_a_private_one_only_to_those_who_may_see_it():
    family, marks = identity_of(Job(job_id="1", cluster="east", user="ada", name="fit"))
    run = {"cluster": "east", "job_id": "77", "family": family, "marks": marks, "runtime_seconds": 4321}
    copied = json.dumps({"cluster": "west", "time": NOW, "kind": "copied", "run": run})
    job = {"cluster": "west", "user": "ada", "name": "fit"}
    async with private() as east, http_service(event(cluster="west"), copied, **TOKENS) as west:
        west.owners = {"east": east.url}
        told = {user: (await ask(west, user, "/v1/outlook", {"job": job}))[1] for user in ("ada", "olga", "bo")}
        own_history = (await ask(west, "bo", "/v1/forecast", job))[1]
    assert [told[user]["transfer"]["source_job_id"] for user in ("ada", "olga")] == ["77", "77"]
    assert (told["bo"]["transfer"], told["bo"]["forecast"]) == (None, own_history)


@either_worker
@in_loop
async def test_with_pseudonyms_no_user_is_taken_for_an_owner(forwarded):
    async with private(forwarded, [*EVENTS, site(operators=["olga"], pseudonyms=True)]) as service:
        for user in ("ada", "olga"):
            for path, body in [(JOBS, None), (f"{JOBS}/1", None), ("/v1/forecast", {"cluster": "east"})]:
                status, answer = await ask(service, user, path, body)
                assert (status, "sends pseudonyms" in answer["error"]) == (403, True)
        operator = ClusterClient(Client(service.url, OPERATOR), "east", 300)
        with pytest.raises(ClientError, match="can't tell which jobs are yours"):
            await asyncio.to_thread(
                lambda: look_up(operator, operator.feed_status(), None, "ada", explain=False, every_job=False)
            )


@in_loop
async def test_neither_a_cause_nor_a_what_ifs_ids_tell_of_anothers_job():
    def line(kind, **fields):
        return json.dumps({"cluster": "east", "time": NOW, "kind": kind, **fields})

    running = {"job_id": "77", "cluster": "east", "user": "bo", "cpus": 4, "submit_time": NOW, "start_time": NOW}
    events = (
        site(operators=["olga"]),
        line("capacity", cpus=4),
        line("started", job=running | {"state": "running"}),
        line("queue", queue=[{"job_id": "78", "not_before": NOW + 50_000}]),
        event("1", user="ada", cpus=4),
    )
    async with private(events=events) as service:
        own, full = [(await ask(service, user, f"{JOBS}/1"))[1]["current"]["cause"] for user in ("ada", "olga")]
        assert (own["text"], own["time"]) == ("the CPUs that it needs are in use", None)
        assert (full["text"], full["then"]) == ("all 4 CPUs are in use", "the first is free")
        probes = ({}, {"depends_on": ["77"]}, {"job_id": "78"}, {"array_id": "78"})
        waits = [
            (await ask(service, "ada", "/v1/forecast", {"cluster": "east"} | one))[1]["wait_seconds"] for one in probes
        ]
        assert waits == waits[:1] * len(probes)
