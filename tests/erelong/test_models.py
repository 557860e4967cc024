"""The torch members are on where torch is installed, and the commands carry on where it is not."""

import json
import subprocess
import sys

import pytest

from erelong_protocol.settings import BASE_MEMBERS
from tests.processes import ENVIRONMENT, PATIENCE, erelong
from tests.streams.inputs import write_history

DEFAULTS = {name: value for name, value in ENVIRONMENT.items() if name != "ERELONG_MEMBERS"}
WITHOUT_TORCH = """
from importlib.machinery import PathFinder

find_spec = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find_spec(name, *rest)

from erelong.cli.main import main

main()
"""


def last_members(forecasts):
    return json.loads(forecasts.read_text().splitlines()[-1])["members"]


@pytest.mark.torch
def test_with_torch_they_give_opinions_by_default(tmp_path):
    log, out = write_history(tmp_path / "log", 1500), tmp_path / "out"
    done = erelong("backtest", log, "--forecasts", out, env=DEFAULTS)
    assert "bigru" in last_members(out)["runtime_seconds"]
    assert {"bigru", "gat"} <= last_members(out)["wait_seconds"].keys()
    assert "graph attention" in done.stdout
    assert not any(word in done.stderr for word in ("warning", "leaked"))


@pytest.mark.slow
@pytest.mark.parametrize("asked", [(), ("--members", "last2,grtp,river,gat")])
def test_without_torch_a_backtest_says_once_how_to_get_them(tmp_path, asked):
    log, out = write_history(tmp_path / "log", 100), tmp_path / "out"
    command = [sys.executable, "-c", WITHOUT_TORCH, "backtest", log, "--forecasts", out, *asked]
    done = subprocess.run(command, env=DEFAULTS, capture_output=True, text=True, timeout=PATIENCE, check=True)
    assert done.stderr.count("pip install '.[neural]'") == 1
    assert set(last_members(out)["runtime_seconds"]) <= set(BASE_MEMBERS)
