"""The web page in headless Chromium, against `erelong serve` on loopback."""

import csv
import http.client
import json
import re
import threading
import time
from contextlib import closing, contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import msgspec
import pytest
from playwright.sync_api import expect

from erelong.simulation.playback import Playback
from erelong.simulation.workload import simulate
from erelong_protocol.paths import page_path
from erelong_protocol.trends import Drift
from tests.processes import PATIENCE, Running
from tests.streams.inputs import append
from tests.streams.services import INGEST, NOW, OPERATOR, PROXY, READ, event, facts
from tests.streams.services import site as site_event

MARKUP = '</td><img src=x id="intruder" onerror="document.title=1">&amp; ?#/%' + "w" * 150
ZONE = "Asia/Kolkata"
MANY = 45

expect.set_options(timeout=1000 * PATIENCE)


class Site:
    """A service that also takes events over HTTP."""

    def __init__(self, folder, *args):
        (folder / "ingest").write_text(INGEST)
        args = ["serve", *args, "--state", folder / "state", "--ingest-token-file", folder / "ingest"]
        self.service = Running([*args, "--listen", "127.0.0.1:0"], folder / "serve.log").ready()
        self.url = re.search(r"Listening on (\S+)", self.service.log)[1] + "/"

    def send(self, *events):
        with closing(http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=PATIENCE)) as connection:
            connection.request("POST", "/v1/events", "\n".join(events), {"Authorization": f"Bearer {INGEST}"})
            assert connection.getresponse().status == 200
        self.service.ready()

    def url_of(self, cluster, **shown):
        return self.url.removesuffix("/") + page_path(cluster, **shown)

    def close(self):
        self.service.kill()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """`demo` has a history and a live queue. `many` has a long queue, and the third has markup for every name."""
    folder = tmp_path_factory.mktemp("site")
    playback = Playback(simulate(600), folder / "sacct.log", pace=10_000)
    playback.step()
    append(folder / "sacct.log", "not|a|job\n")
    options = ["--cluster", "demo", "--timezone", "UTC", "--share-identities", "near+remote"]
    with closing(Site(folder, folder / "sacct.log", *options)) as site:
        site.send(*(event(str(n), "many", user="ada" if n % 9 else "bo", partition="long") for n in range(MANY)))
        site.send(event(MARKUP, f"z{MARKUP}", **dict.fromkeys(("user", "name", "partition", "reason"), MARKUP)))
        yield site


@pytest.fixture
def visit(browser):
    """Opens a page, and afterwards checks that it asked no other origin and logged no error but those `allowed`."""
    visits = []

    def visit(url, allowed=None, **options):
        page = browser.new_page(**{"timezone_id": ZONE, "locale": "en-GB"} | options)
        page.clock.set_system_time(time.time())
        page.set_default_timeout(1000 * PATIENCE)
        asked, errors = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        visits.append((page, url.partition("#")[0], allowed, asked, errors))
        page.goto(url)
        return page

    yield visit
    for page, base, allowed, asked, errors in visits:
        page.close()
        assert [url for url in asked if not url.removeprefix("blob:").startswith(base) or READ in url] == []
        assert [error for error in errors if not (allowed and re.search(allowed, error))] == []


def job_ids(page):
    return page.locator("#jobs a")


def tile(page, name):
    return page.locator("#health div", has=page.get_by_text(name, exact=True))


def fill_what_if(page, shape=0, **fields):
    for name, value in fields.items():
        page.locator(f"#what-if [name={name}]").nth(shape).fill(str(value))


def overflow(page):
    return [page.locator(name).evaluate("one => one.scrollWidth - one.clientWidth") for name in ("html", "dialog")]


def test_it_shows_health_accuracy_jobs_and_waits(site, visit):
    page, status = visit(site.url), site.service.status("demo")
    expect(page).to_have_title("demo · erelong")
    expect(tile(page, "Last event")).to_contain_text("live")
    expect(tile(page, "Service")).to_contain_text("Ready")
    expect(tile(page, "Lag")).to_contain_text("waiting to be applied")
    expect(tile(page, "Rejected")).to_contain_text("1 log record, 0 events")
    expect(tile(page, "Open jobs").locator("b")).to_have_text(str(sum(status["open_jobs"].values())))

    runtime = status["targets"]["runtime_seconds"]
    ratio = runtime["log_error"]["erelong"] / runtime["log_error"]["last2"]
    expect(page.locator("#scores tr").first).to_contain_text(f"Runtime{ratio:.2f}{runtime['coverage']['p90']:.0%}")
    for line in ("#error-chart .erelong", "#error-chart .baseline", "#coverage-chart .erelong"):
        assert page.locator(line).evaluate("path => path.getTotalLength()") > 100
    drawn = page.locator("#error-chart .erelong").get_attribute("d")
    page.get_by_role("button", name="Wait", exact=True).click()
    expect(page.locator("#error-title")).to_contain_text("Wait")
    assert page.locator("#error-chart .erelong").get_attribute("d") != drawn

    current = site.service.get("/v1/clusters/demo/trends")[1]["current"]
    expect(page.locator("#waits th")).to_have_text([one["partition"] for one in current])
    expect(job_ids(page).first).to_be_visible()
    assert not re.search(r"NaN|undefined|null|\[object", page.locator("body").inner_text())


def test_times_are_local(site, visit):
    view = site.service.get("/v1/clusters/many/jobs/0")[1]
    start = [view["job"]["submit_time"] + view["current"]["wait_seconds"][level] for level in ("p50", "p10", "p90")]
    clocks = [f"{datetime.fromtimestamp(one, ZoneInfo(ZONE)):%H:%M}" for one in start]
    page = visit(site.url_of("many"))
    expect(page.locator("#jobs [data-label=Starts]").first).to_have_text(re.compile(".*".join(["Nov 2023", *clocks])))
    expect(tile(page, "Last event")).to_contain_text("stale")


def test_a_job_in_a_drained_slurm_partition_shows_why_it_has_no_start(site, visit):
    closed = json.dumps({"cluster": "shut", "time": NOW, "kind": "capacity", "partition": "gpu", "cpus": 0})
    site.send(closed, event("1", "shut", partition="gpu"), event("2", "shut", partition="gpu", state="held"))
    page, cause = visit(site.url_of("shut")), "its partition has no usable CPUs"
    expect(page.locator("#jobs tr", has_text=cause).locator(".pill")).to_have_text(["waiting"])
    job_ids(page).first.click()
    expect(page.get_by_role("dialog")).to_contain_text(f"Why it waits: {cause}", ignore_case=True)


def test_jobs_are_paged_filtered_and_exported(site, visit):
    page = visit(site.url)
    page.get_by_label("Cluster", exact=True).select_option("many")
    expect(page.locator("#position")).to_have_text(f"1 to 15 of {MANY}")
    for position in ("16 to 30", "31 to 45", "31 to 45"):
        page.get_by_role("button", name="Next").click(force=True)
        expect(page.locator("#position")).to_contain_text(position)
    page.locator("#filter [name=user]").fill("bo")
    wanted = [str(n) for n in range(0, MANY, 9)]
    expect(job_ids(page)).to_have_text(wanted)
    assert page.url == site.url_of("many", user="bo")
    page.reload()
    expect(job_ids(page)).to_have_text(wanted)
    expect(page.locator("#filter [name=user]")).to_have_value("bo")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    assert [row["job_id"] for row in csv.DictReader(download.value.path().read_text().splitlines())] == wanted
    page.locator("#filter [name=state]").select_option("running")
    expect(page.locator("#jobs")).to_contain_text("No open job matches")


def test_a_job_is_explained_by_keyboard(site, visit):
    entries = site.service.get("/v1/clusters/demo/queue")[1]["entries"]
    job_id = next(entry["id"] for entry in entries if entry["kind"] == "job")
    page = visit(site.url, allowed="404")
    link = page.get_by_role("link", name=job_id, exact=True)
    link.press("Enter")
    dialog = page.get_by_role("dialog", name=f"Job {job_id}")
    expect(dialog).to_contain_text("Endsaround")
    assert not re.search("GRTP|p90", dialog.inner_text())
    dialog.get_by_text("How this was forecast").press("Enter")
    similar = site.service.get(f"/v1/clusters/demo/jobs/{job_id}/explanation")[1]["similar_jobs"]
    expect(dialog).to_contain_text(similar[0]["job_id"])
    page.keyboard.press("Escape")
    expect(link).to_be_focused()
    for asked, told in ((similar[-1]["job_id"], "having run for"), ("absent", "knows no job or array absent")):
        expect(page).to_have_url(site.url_of("demo"))
        page.locator("#find-id").fill(asked)
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text(told)
        page.keyboard.press("Escape")


def test_arrays_and_workflows_are_one_row_that_opens_and_stays_fresh_on_a_phone(site, visit):
    tasks = [event(f"60_{task}", "work", array_id="60", user="ada", name="sweep") for task in range(MANY)]
    chain = event("61", "work", user="ada"), event("62", "work", user="ada", state="held", depends_on=["61"])
    site.send(*tasks, *chain)
    page = visit(site.url_of("work", job="60_[0-44]"), allowed="404", viewport={"width": 340, "height": 600})
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(re.compile(f"Array 60.*{MANY}.tasks.*The last task endsaround", re.S))
    expect(job_ids(page)).to_have_text(["60", "62"])
    dialog.get_by_role("button", name="Next").click()
    dialog.get_by_role("link", name="60_12").click()
    expect(dialog).to_contain_text(re.compile("Job 60_12.*Startsaround.*Why it waits.*part of array 60", re.S))
    site.send(event("60_12", "work", "ended", state="cancelled", array_id="60", end_time=NOW))
    expect(dialog).to_contain_text("It was cancelled")
    page.go_back()
    expect(dialog).to_contain_text(re.compile("1.cancelled, 44.waiting"))
    assert overflow(page) == [0, 0]
    dialog.get_by_role("button", name="Close").click()
    job_ids(page).last.click()
    expect(dialog.locator("tbody a")).to_have_text(["61", "62"])
    assert (page.url, overflow(page)) == (site.url_of("work", workflow="62"), [0, 0])
    dialog.get_by_role("link", name="62").click()
    expect(dialog).to_contain_text(re.compile("Endsaround.*It waits for job 61 to end.*part of workflow 62"))


def test_the_cluster_is_pictured_and_a_what_if_says_why_it_cant_run(site, visit):
    gpu = {"partition": "gpu", "gpus": 2, "time_limit_seconds": 600}
    running = event("1", "sized", "started", state="running", start_time=NOW, **gpu)
    site.send(facts("sized"), running, event("2", "sized", **gpu))
    page = visit(site.url_of("sized"), allowed="422")
    expect(page.locator("#pools tr").last).to_contain_text(re.compile("A100 GPUs2 of 4.GPUs1.job for 2.GPUs"))
    expect(page.locator("#pools tr:has(rect.maintenance) th")).to_have_text(["All CPUs", "gpu", "A100 GPUs"])
    expect(page.locator("#maintenance")).to_contain_text("on g1 in gpu")
    fill_what_if(page, partition="gpu", gpus=5)
    page.keyboard.press("Enter")
    refusal = "can't run: it asks for 5 GPUs, and the partition 'gpu' has 4."
    expect(page.locator("#answer")).to_have_text(f"It {refusal}")
    page.get_by_role("button", name="Compare").click()
    fill_what_if(page, 1, gpus=1)
    page.keyboard.press("Enter")
    expect(page.locator("#answer")).to_contain_text(re.compile(f"B should end around.*A {refusal}"))


def test_the_what_if_form_reads_limits_as_typed_and_compares_two_shapes(site, visit):
    page = visit(site.url)
    limits = {"1-00:00:00": 86400, "2-12": 216000, "1-2:30": 95400, "4:00:00": 14400, "5:30": 330, "90": 5400}
    limits |= {"90m": 5400, "1h30m": 5400, "1.5 Hours": 5400, "2d": 172800}
    limits |= dict.fromkeys(("0", "1.5", "1h30", "-5m", "soon", "3 moons", "1:2:3:4", "9" * 400))
    read = "async texts => texts.map((await import('./page/amounts.js')).secondsOf)"
    assert dict(zip(limits, page.evaluate(read, list(limits)), strict=True)) == limits

    fill_what_if(page, user="kofi", name="plot_maps", cpus=1, memory_requested_bytes="1.5G", time_limit_seconds="soon")
    expect(page.locator("#what-if input:invalid")).to_have_js_property("name", "time_limit_seconds")
    fill_what_if(page, time_limit_seconds="90m")
    page.get_by_role("button", name="Compare").click()
    fill_what_if(page, 1, cpus=200, time_limit_seconds="1-00:00:00")
    expect(page.locator("output:visible")).to_have_text(["1 h 30 min", "1.5 GiB", "1 d"])
    with page.expect_response(lambda one: one.url.endswith("rank") and '"risk":0.5' in one.request.post_data) as asked:
        page.keyboard.press("Enter")
    first = {"cpus": 1, "memory_requested_bytes": 3 * 2**29, "time_limit_seconds": 5400}
    assert asked.value.request.post_data_json["candidates"] == [
        first,
        first | {"cpus": 200, "time_limit_seconds": 86400},
    ]
    expect(page.locator(".verdict")).to_contain_text(
        f"{'AB'[asked.value.json()['ranked'][0]['index']]} should end sooner"
    )
    expect(page.locator("#answer thead th")).to_have_text(["", "Shape A", "Shape B"])
    page.locator("#what-if-fold summary").click()
    expect(page.locator("#what-if-fold")).to_contain_text("GRTP expects")


def test_news_is_set_apart_from_the_drifts_that_alert(site, visit):
    groups = [{}, {"partition": "gpu", "recovered_at": NOW + 7200}, {"account": "bio"}, {"user": "ada"}]
    drifts = [Drift(NOW, "runtime_seconds", "outcome", False, text=f"<b>{k}", **one) for k, one in enumerate(groups)]
    page = visit(site.url)
    expect(job_ids(page).first).to_be_visible()
    page.get_by_role("button", name="Pause").click()
    expect(tile(page, "Service")).to_contain_text("the page is paused")
    show = "async drifts => (await import('./page/drifts.js')).showDrifts({ drifts })"
    page.evaluate(show, msgspec.to_builtins(drifts))
    for name, alerts in (("#alerts", True), ("#news", False)):
        expect(page.locator(f"{name} li")).to_contain_text([one.text for one in drifts[::-1] if one.alerts == alerts])
    expect(page.locator("#alerts li")).to_contain_text([re.compile("held again from .*2.h later"), "not been seen"])


def test_a_what_if_names_the_run_on_another_cluster_that_it_comes_from(site, visit):
    times = {"time": NOW + 7200, "start_time": NOW, "end_time": NOW + 7200}
    site.send(event("4711", "remote", "ended", user="ada", name="relax", state="completed", **times))
    site.service.until(lambda: site.service.status("near"))
    page = visit(site.url_of("near"))
    fill_what_if(page, user="ada", name="relax")
    page.keyboard.press("Enter")
    expect(page.locator("#answer")).to_contain_text("from job 4711 on remote, which ran for 2 h. No job ran on both")
    expect(page.locator("#what-if-fold")).to_be_hidden()


def test_a_refresh_keeps_what_is_typed_and_the_focus_follows_its_job(site, visit):
    site.send(event("1", "moving"), event("2", "moving"))
    page = visit(site.url_of("moving"))
    fill_what_if(page, user="half a na")
    site.send(event("3", "moving"))
    expect(job_ids(page)).to_have_text(["1", "2", "3"])
    page.keyboard.type("me")
    expect(page.locator("#what-if [name=user]")).to_have_value("half a name")
    job_ids(page).nth(1).focus()
    site.send(event("1", "moving", "ended", state="cancelled"))
    expect(job_ids(page)).to_have_text(["2", "3"])
    expect(job_ids(page).first).to_be_focused()


@pytest.mark.parametrize(("width", "scheme", "paper"), [(340, "dark", "18, 23, 31"), (1280, "light", "255, 255, 255")])
def test_markup_in_names_stays_text_and_nothing_overflows(site, visit, width, scheme, paper):
    page = visit(site.url_of(f"z{MARKUP}"), viewport={"width": width, "height": 700}, color_scheme=scheme)
    job_ids(page).click()
    expect(page.get_by_role("dialog").get_by_text(MARKUP, exact=True)).to_have_count(4)
    expect(page.locator("#jobs").get_by_text(MARKUP, exact=True)).to_have_count(4)
    expect(page.locator("#pools a")).to_have_text(MARKUP)
    expect(page.locator("#waits th")).to_contain_text(MARKUP[:40])
    expect(page).to_have_title(f"z{MARKUP} · erelong")
    expect(page.locator("#intruder")).to_have_count(0)
    expect(page.locator("body")).to_have_css("background-color", f"rgb({paper})")
    assert overflow(page) == [0, 0]
    page.goto(site.url_of("demo"))
    expect(page.locator("#error-chart svg")).to_be_attached()
    assert overflow(page) == [0, 0]


@contextmanager
def proxy(target, prefix):
    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            with closing(http.client.HTTPConnection(urlsplit(target).netloc, timeout=PATIENCE)) as connection:
                connection.request("GET", self.path.removeprefix(prefix))
                response = connection.getresponse()
                self.send_response_only(response.status)
                for header in response.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(response.read())

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{prefix}/"
        finally:
            server.shutdown()


def test_it_works_under_a_proxys_sub_path(site, visit):
    with proxy(site.url, "/tools/erelong") as url:
        page = visit(url)
        job_ids(page).first.click()
        expect(page.get_by_role("dialog")).to_contain_text("8 times in 10")
        page.close()


def test_a_service_with_a_token_from_its_start_to_its_end(visit, tmp_path):
    (tmp_path / "read").write_text(READ)
    with closing(Site(tmp_path, "--read-token-file", tmp_path / "read")) as site:
        page = visit(site.url, allowed="40[01]|ERR_(CONNECTION|EMPTY|SOCKET)")
        notice, token = page.locator("#notice"), page.get_by_label("Token", exact=True)
        for typed, told in (("wrong", "needs its read token"), ("wröng €", "refused"), (f" {READ} ", "refused")):
            expect(token).to_be_focused()
            expect(notice).to_contain_text(told)
            expect(page.locator("main")).to_be_hidden()
            page.keyboard.type(f"{typed}\n")
        expect(notice).to_contain_text("No cluster has sent an event yet")

        site.send(event(time=int(time.time()), user="ada"))
        expect(job_ids(page)).to_have_text(["1"])
        expect(notice).to_be_hidden()
        page.reload()
        with page.expect_download() as download:
            page.get_by_role("button", name="Export CSV").click()
        assert "east,1,ada," in download.value.path().read_text()
        assert READ not in page.url + page.content()

        page.get_by_role("button", name="Forget token").click()
        expect(notice).to_contain_text("needs its read token")
        token.fill(READ)
        token.press("Enter")
        expect(tile(page, "Open jobs")).to_contain_text("1 waiting")
        job_ids(page).click()
        expect(page.locator("#lead")).to_contain_text("Starts")
    for told in (notice, page.locator("#dialog-notice")):
        expect(told).to_contain_text("The service does not answer. What you see is from")
    expect(tile(page, "Service")).to_contain_text("No answer")
    assert not re.search("live|Ready", page.locator("#health").inner_text())
    expect(page.locator("#lead")).to_contain_text("Starts")
    expect(job_ids(page)).to_have_text(["1"])


def test_an_owner_sees_only_their_own_jobs_as_inert_text_until_they_give_the_operator_token(visit, tmp_path):
    for name, token in {"proxy": PROXY, "operator": OPERATOR}.items():
        (tmp_path / name).write_text(token)
    options = ["--proxy-token-file", tmp_path / "proxy", "--operator-token-file", tmp_path / "operator"]
    with closing(Site(tmp_path, *options)) as site:
        site.send(site_event(), event("1", user="ada", name="a\u202eb\x1b"), event("2", user="bo", name="secret"))
        portal = {"Authorization": f"Bearer {PROXY}", "X-Forwarded-User": "ada"}
        page = visit(site.url, allowed="40[134]", extra_http_headers=portal)
        expect(job_ids(page)).to_have_text(["1"])
        expect(page.locator("#rights")).to_have_text("You are ada, and see only your own jobs.")
        expect(page.locator("#jobs")).to_contain_text(r"a\u202eb\x1b")
        assert not {"\u202e", "\x1b"} & set(page.content())
        fill_what_if(page, user="bo")
        page.get_by_role("button", name="Forecast").click()
        expect(page.locator("#answer")).to_contain_text("only in their own name")
        page.locator("#find-id").fill("2")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("knows no job")
        expect(page.locator("#usage-note")).to_contain_text("This cluster is private")
        assert "secret" not in page.content()
        page.close()

        page = visit(site.url, allowed="401", extra_http_headers={"Via": "1.1 relay"})
        expect(page.locator("#jobs")).to_contain_text("can't tell who asks")
        page.get_by_role("button", name="Use a token").click()
        page.keyboard.type(f"{OPERATOR}\n")
        expect(job_ids(page)).to_have_text(["1", "2"])
        page.close()
