import logging
import os
import uuid
from contextlib import ExitStack, suppress

import pytest
from hypothesis import HealthCheck, settings

from erelong.cli import logs
from tests import clock
from tests.broker import NoBrokerError, any_broker
from tests.browser import chromium
from tests.components import needed_by
from tests.processes import ENVIRONMENT, Running

# Neither chance nor a busy machine may fail a test.
settings.register_profile("erelong", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("erelong")


@pytest.fixture(autouse=True, scope="module")
def wall_clock(request):
    ENVIRONMENT.update(clock.restart(real=any(one.real_clock for one in needed_by(request.node).values())))


@pytest.fixture(autouse=True)
def plain_logging(monkeypatch):
    """A command that runs in this process sets up logging for good, which would show in later tests' output."""
    root = logging.getLogger()
    levels = {logger: logger.level for logger in (root, *map(logging.getLogger, logs.LOGGERS))}
    monkeypatch.setattr(root, "handlers", [one for one in root.handlers if not isinstance(one, logs._Lines)])
    monkeypatch.setattr(logs, "_secrets", set())
    yield
    logging.captureWarnings(False)
    for logger, level in levels.items():
        logger.setLevel(level)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    """The test processes share one broker, since even an idle one keeps a core partly busy."""
    if not config.getoption("quick"):
        config.add_cleanup((stack := ExitStack()).close)
        with suppress(NoBrokerError):  # the tests that need it will say so
            os.environ["ERELONG_TEST_BROKERS"] = stack.enter_context(any_broker())


@pytest.fixture(scope="session")
def brokers():
    """HOST:PORT of a real Kafka broker."""
    with any_broker() as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    """Playwright's event loop rules out `asyncio.run` while it lives, so it lives only for one module."""
    with chromium() as started:
        yield started


@pytest.fixture
def prefix():
    """A topic prefix that no other test uses."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def start(tmp_path):
    """Starts an erelong command in the background, and kills it after the test."""
    started = []

    def start(*args):
        started.append(Running(args, tmp_path / f"{args[0]}-{len(started)}.log"))
        return started[-1]

    yield start
    for running in started:
        running.kill()
