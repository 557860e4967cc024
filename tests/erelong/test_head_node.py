"""The light install of docs/deploy.md: Python finds only erelong, deploy/head-node.txt and what that needs."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.processes import ENVIRONMENT, PATIENCE
from tests.streams.inputs import READING, write_history

ROOT = Path(__file__).parents[2]
LISTED = [line for line in (ROOT / "deploy" / "head-node.txt").read_text().splitlines() if not line.startswith("#")]


def link(name, folder, *, needs=True):
    found = distribution(name)
    for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
        if not (folder / top).exists():
            (folder / top).symlink_to(found.locate_file(top))
    for need in map(Requirement, (needs and found.requires) or ()):
        if not need.marker or need.marker.evaluate({"extra": ""}):
            link(need.name, folder)


@pytest.fixture
def head_node(tmp_path):
    (folder := tmp_path / "site").mkdir()
    for line in LISTED:
        link(Requirement(line).name, folder)
    link("erelong", folder, needs=False)

    def run(*args, expect=0):
        command = [sys.executable, "-S", "-m", "erelong", *map(str, args)]
        environment = ENVIRONMENT | {"PYTHONPATH": f"{ROOT}:{folder}", "PATH": str(folder)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == expect, done.stderr
        return done

    return run


def test_the_list_has_the_projects_own_ranges():
    assert set(LISTED) < set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])


def test_the_light_commands_work(head_node, brokers, prefix, tmp_path):
    log = write_history(tmp_path / "sacct.log", 10)
    assert len(head_node("jobs", log, *READING).stdout.splitlines()) == 10
    assert "sacct" in head_node("doctor", log, *READING).stdout
    kafka = ["--brokers", brokers, "--topic-prefix", prefix]
    assert "Published 1 load event" in head_node("monitor", *kafka, "--count", "1").stderr
    connect = ["connect", log, *READING, *kafka, "--state", tmp_path, "--once", "--metrics-listen", "127.0.0.1:0"]
    assert "Published 30 events" in head_node(*connect).stderr


def test_the_commands_that_ask_a_service_work(head_node, start, tmp_path):
    log = write_history(tmp_path / "sacct.log", 10)
    serve = start(
        "serve", log, *READING, "--members", "last2", "--state", tmp_path / "state", "--listen", "127.0.0.1:0"
    )
    url = ["--url", re.search(r"Listening on (\S+)", serve.ready().log)[1]]
    (tmp_path / "job.sub").write_text("executable = fit\nqueue\n")
    assert "no open jobs" in head_node("eta", *url).stdout
    assert "too little is known" in head_node("advise", tmp_path / "job.sub", *url).stdout
    assert "Run the workflow as it is" in head_node("workflow-config", "snakemake", *url, expect=1).stderr
    assert "no squeue or condor_q" in head_node("write-back", *url, expect=2).stderr


@pytest.mark.slow
def test_the_others_say_what_is_missing(head_node, tmp_path):
    log = write_history(tmp_path / "sacct.log", 10)
    for command in (["serve", "--state", tmp_path, "--listen", "127.0.0.1:0"], ["backtest", log, *READING]):
        message = head_node(*command, expect=1).stderr
        assert all(words in message for words in ("needs the full install", "lightgbm", "pip install ."))


def test_connect_loads_no_model_library_even_where_they_are_installed(brokers, prefix, tmp_path):
    script = "import atexit, runpy, sys; atexit.register(lambda: print(*sys.modules)); runpy.run_module('erelong')"
    args = ["connect", write_history(tmp_path / "sacct.log", 10), *READING, "--once", "--state", tmp_path]
    command = [sys.executable, "-c", script, *args, "--brokers", brokers, "--topic-prefix", prefix]
    loaded = set(subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=True).stdout.split())
    assert "kafka" in loaded
    assert loaded.isdisjoint({"aiohttp", "aiokafka", "faust", "lightgbm", "numba", "numpy", "river", "torch"})
