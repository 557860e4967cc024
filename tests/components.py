"""What tests need beyond the Python packages, as a pytest plugin. Each component is a mark, as in `pytest.mark.slurm`.

A test whose component is missing skips, and the run ends with one line on how to get each. In CI, any skip fails
unless its component is `optional`.
"""

import os
import shutil
import socket
import subprocess
from collections import Counter
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.broker import docker_answers

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
SHARED = Path(__file__).parents[2] / "shared"
CONDOR_ROOT = Path(os.environ.get("CONDOR_ROOT", "/var/tmp/erelong-condor-root"))


class Component(NamedTuple):
    """`real_clock` is for a program whose own timestamps erelong compares with the time."""

    title: str
    remedy: str
    is_present: Callable[[], object]
    optional: bool = False
    real_clock: bool = False


def _installed(*programs):
    return all(shutil.which(name, path=f"{os.environ['PATH']}:{SYSTEM_PATH}") for name in programs)


def _can_sandbox():
    trial = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "true"]
    if os.geteuid() != 0 or not _installed("unshare", "nsenter", "ip"):
        return False
    return subprocess.run(trial, capture_output=True).returncode == 0


def _has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def _has_gpu():
    return find_spec("torch") and __import__("torch").cuda.is_available()


COMPONENTS = {
    "kafka": Component(
        "a Kafka broker",
        "apt install default-jre-headless maven, or start Docker, or set ERELONG_TEST_BROKERS",
        lambda: os.environ.get("ERELONG_TEST_BROKERS") or _installed("java", "mvn") or docker_answers(),
    ),
    "java": Component(
        "Java 17 and Maven, to start and stop brokers",
        "apt install default-jre-headless maven",
        lambda: _installed("java", "mvn"),
    ),
    "torch": Component("torch", "make neural (about 3 GB)", lambda: find_spec("torch")),
    "browser": Component(
        "Chromium",
        "apt install chromium fonts-liberation",
        lambda: _installed("chromium") or _installed("chromium-browser"),
    ),
    "slurm": Component(
        "Slurm in a sandbox",
        "apt install slurm-wlm slurmdbd slurm-wlm-mysql-plugin munge mariadb-server iproute2, and run as root",
        lambda: _installed("slurmctld", "slurmd", "slurmdbd", "sacct", "munged", "mariadbd") and _can_sandbox(),
        real_clock=True,
    ),
    "htcondor": Component(
        "HTCondor in a sandbox",
        "apt install debootstrap iproute2, and as root: make test-htcondor",
        lambda: (CONDOR_ROOT / "usr/sbin/condor_master").exists() and _can_sandbox(),
        real_clock=True,
    ),
    "prometheus": Component(
        "Prometheus and Alertmanager",
        "apt install prometheus prometheus-alertmanager",
        lambda: _installed("prometheus", "promtool", "prometheus-alertmanager", "amtool"),
        real_clock=True,
    ),
    "helm": Component("Helm", "micromamba install -c conda-forge kubernetes-helm", lambda: _installed("helm")),
    "compose": Component(
        "Docker Compose", "micromamba install -c conda-forge docker-compose", lambda: _installed("docker-compose")
    ),
    "systemd": Component("systemd-analyze", "apt install systemd", lambda: _installed("systemd-analyze")),
    "root": Component(
        "root and curl, to act as other users",
        "apt install curl, and run as root",
        lambda: os.geteuid() == 0 and _installed("curl"),
    ),
    "snakemake": Component("Snakemake", "make test-snakemake", lambda: find_spec("snakemake"), optional=True),
    "ipv6": Component("IPv6 on loopback", "sysctl net.ipv6.conf.lo.disable_ipv6=0", _has_ipv6, optional=True),
    "gpu": Component("a CUDA GPU", "run on a machine that has one, after make neural", _has_gpu, optional=True),
    "public_data": Component(
        "other people's traces and samples",
        "put them in ../shared, as docs/contributing.md says",
        SHARED.is_dir,
        optional=True,
    ),
}
_FIXTURE_MARKS = {"brokers": "kafka", "browser": "browser", "start": "slow"}
_REASON = "needs "


@cache
def _is_present(name):
    return bool(COMPONENTS[name].is_present())


def needed_by(node):
    return {mark.name: COMPONENTS[mark.name] for mark in node.iter_markers() if mark.name in COMPONENTS}


def _in_ci():
    return os.environ.get("CI") == "true"


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes too long for `make quick`")
    for name, component in COMPONENTS.items():
        config.addinivalue_line("markers", f"{name}: needs {component.title}")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the tests that are slow or need a component")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    for item in items:
        for fixture in _FIXTURE_MARKS.keys() & set(getattr(item, "fixturenames", ())):
            item.add_marker(_FIXTURE_MARKS[fixture])
    slow = {item for item in items if needed_by(item) or item.get_closest_marker("slow")}
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=list(slow))
        items[:] = [item for item in items if item not in slow]
    else:  # the quick files come last, to keep the cores busy while the last slow ones end
        slow_files = {item.path for item in slow}
        items.sort(key=lambda item: item.path not in slow_files)


@pytest.hookimpl(tryfirst=True)  # before any fixture starts
def pytest_runtest_setup(item):
    if missing := [name for name in needed_by(item) if not _is_present(name)]:
        pytest.skip(_REASON + ", ".join(missing))


def _missing_for(report):
    """The components that a test or a file skipped for. `pytest.importorskip("torch")` counts as the mark."""
    reason = report.longrepr[2].removeprefix("Skipped: ")
    if reason.startswith("could not import 'torch'"):
        return ["torch"]
    return reason.removeprefix(_REASON).split(", ") if reason.startswith(_REASON) else []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_in_ci((yield))


def _failed_in_ci(report):
    if report.skipped and _in_ci():
        missing = _missing_for(report)
        if not (missing and all(COMPONENTS[name].optional for name in missing)):
            report.outcome, report.longrepr = "failed", f"CI must run this test. {report.longrepr[2]}"
    return report


def pytest_terminal_summary(terminalreporter):
    skipped = Counter(name for report in terminalreporter.stats.get("skipped", ()) for name in _missing_for(report))
    if skipped:
        terminalreporter.section("missing on this machine")
    for name, count in skipped.most_common():
        terminalreporter.line(f"{COMPONENTS[name].title} ({count} skipped): {COMPONENTS[name].remedy}")
