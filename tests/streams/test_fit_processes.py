"""Refits in child processes, and the warm-up before them."""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil
import pytest

from erelong_protocol.codec import encode
from predictors.training import request
from streams.host.clusters import Clusters
from streams.host.engine_thread import EngineThread
from streams.training.subprocess import FitError, FitProcessPool
from tests.predictors.support import events_of, simulated
from tests.processes import eventually
from tests.streams.inputs import config_in, write_history

MODEL = "trees.toy"
ROWS = np.random.default_rng(0).integers(0, 99, (300, 8), np.int16)
ARRAYS = {"rows": ROWS, "logs": ROWS.sum(1) / 100}

pytestmark = pytest.mark.slow


def children():
    running = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in running if "streams.training.subprocess" in child.cmdline()]


@pytest.fixture
def fit_pool():
    with closing(FitProcessPool()) as fit_pool:
        yield fit_pool


@pytest.fixture(scope="module")
def expected():
    return request.to_hashed_bytes(request.fit(MODEL, ARRAYS))


def test_an_engine_gives_the_same_wherever_it_is_fitted(tmp_path, monkeypatch):
    message = b"\n".join(map(encode, events_of(simulated(450))))
    here = Clusters(config_in(tmp_path))
    outputs = here.apply(message, None, "here")
    assert any(model.refits for model in here.served()["c"].status().models.values())
    monkeypatch.delattr("predictors.stacking.trees.fit")
    with EngineThread(config_in(tmp_path)) as engines:
        assert asyncio.run(engines.call(Clusters.apply, message, None, "here")) == outputs
        assert len(children()) == 1
    assert not children()


def test_a_child_outlives_a_bad_request_and_sigterm_and_is_replaced_if_killed(fit_pool, expected, caplog):
    with pytest.raises(FitError, match="logs"):
        fit_pool.fit(MODEL, {"rows": ROWS})
    [child] = children()
    child.terminate()
    assert (request.to_hashed_bytes(fit_pool.fit(MODEL, ARRAYS)), children()) == (expected, [child])
    child.kill()
    assert request.to_hashed_bytes(fit_pool.fit(MODEL, ARRAYS)) == expected
    assert not caplog.text


@pytest.mark.parametrize(("python", "cause"), [("false", "status 1"), ("/nowhere/python", "No such file")])
def test_where_no_child_lives_the_fit_is_done_here(fit_pool, expected, monkeypatch, caplog, python, cause):
    monkeypatch.setattr(sys, "executable", python)
    assert request.to_hashed_bytes(fit_pool.fit(MODEL, ARRAYS)) == expected
    assert cause in caplog.text


def test_closing_abandons_a_fit(fit_pool, caplog):
    with ThreadPoolExecutor() as threads:
        fit_pool.fit(MODEL, ARRAYS)
        [child] = children()
        child.suspend()
        eventually(lambda: child.status() == psutil.STATUS_STOPPED)
        fit = threads.submit(fit_pool.fit, MODEL, ARRAYS)
        eventually(fit.running)
        fit_pool.close()
        assert fit.result() is None
    assert (children(), caplog.text) == ([], "")


def test_the_warm_up_loads_every_kernel_that_events_questions_and_a_restore_need_and_no_trainer():
    script = """
import gc, sys
from numba.core.registry import CPUDispatcher
from erelong_protocol.messages import Step
from erelong_protocol.settings import MEMBER_NAMES, Settings
from predictors.engine import warmup
from predictors.engine.engine import Engine
from predictors.training.request import FIT_OVERRIDE
from tests.predictors.support import events_of, simulated

def loaded():
    return {(one.__name__, types) for one in gc.get_objects() if type(one) is CPUDispatcher for types in one.signatures}

warmup.warm_up(settings := Settings(members=MEMBER_NAMES))
before, engine = loaded(), Engine("c", settings)
print({"torch", "lightgbm"} & set(sys.modules))
FIT_OVERRIDE.set(lambda model, request: warmup._blank(model) | {"fingerprint": request["fingerprint"]})
for event in events_of(simulated(1300)):
    engine.apply(event)
    if event.kind == "submitted" and event.job.job_id.endswith("00"):
        engine.outlook(job := event.job.request(), deadline=3600)
        engine.plan([Step(id="a", job=job, count=100), Step(id="b", job=job, after=("a",))])
        engine.explain(job), engine.advice_for(job), engine.progress(), engine.insights()
        saved = engine.snapshot()
Engine.restore(saved)
print(loaded() - before, {name for name, model in engine.status().models.items() if not model.refits})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["set()"] * 3, "")


def test_a_service_does_not_start_where_it_could_fit_no_trees(tmp_path):
    (tmp_path / "lightgbm/lib").mkdir(parents=True)
    (tmp_path / "lightgbm/__init__.py").touch()
    (tmp_path / "lightgbm/lib/lib_lightgbm.so").write_text("not a library")
    log = write_history(tmp_path / "sacct.log", 5)
    command = [sys.executable, "-m", "erelong", "serve", log, "--state", tmp_path / "state", "--listen", "127.0.0.1:0"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    assert done.returncode == 1
    assert "LightGBM can't be loaded" in done.stderr
