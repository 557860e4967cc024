"""deploy/Dockerfile. No image is built here."""

import re
import subprocess
import sys
import tomllib
from functools import partial
from importlib.metadata import packages_distributions
from pathlib import PurePath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deploy.support import DEPLOY, ROOT, final_stage

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_a_build_sees_all_that_the_wheel_needs_and_no_more():
    first, *rest = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    wheel = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {*wheel["packages"], *wheel.get("force-include", ()), *PROJECT["project"]["license-files"]}
    needed |= {PROJECT["project"]["readme"], "pyproject.toml", "constraints.txt", "deploy/entrypoint.sh"}
    assert first == "*"
    assert {line[1:] for line in rest if line.startswith("!")} == needed


def test_the_packages_import_only_what_an_install_brings():
    # No other test would notice a library that is declared only for the tests, or comes along with one that is.
    packages = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    source = "\n".join(path.read_text() for package in packages for path in (ROOT / package).rglob("*.py"))
    imported = {"".join(found) for found in re.findall(r"^ *(?:import (\w+)|from (\w+)\S* import )", source, re.M)}
    extras = PROJECT["project"]["optional-dependencies"]
    lines = PROJECT["project"]["dependencies"] + extras["neural"] + extras["pandas"]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    providers = packages_distributions()
    libraries = imported - {*packages, *sys.stdlib_module_names}
    assert "numpy" in libraries
    assert [one for one in libraries if declared.isdisjoint(map(canonicalize_name, providers.get(one, [one])))] == []


def test_it_runs_as_the_user_who_owns_the_volume_and_caches_kernels_there():
    user, group = final_stage("USER").split(":")
    volume = final_stage("VOLUME")
    assert int(user) > 0
    assert re.search(
        rf"install .*--owner {user} --group {group} .*{volume}$", (DEPLOY / "Dockerfile").read_text(), re.M
    )
    assert PurePath(final_stage("ENV").removeprefix("NUMBA_CACHE_DIR=")).is_relative_to(volume)


def test_the_entry_point_brings_the_compiled_kernels_to_the_volume_and_passes_its_words_on(tmp_path):
    (programs := tmp_path / "bin").mkdir()
    (programs / "python").write_text(
        '#!/bin/sh\nmkdir "$NUMBA_CACHE_DIR"; echo "$NUMBA_CPU_NAME" >"$NUMBA_CACHE_DIR/kind"\n'
    )
    (programs / "erelong").write_text(
        '#!/bin/sh\ntest "$(cat "$NUMBA_CACHE_DIR/kind")" = "$NUMBA_CPU_NAME" && printf "%s|" "$@"\n'
    )
    for program in programs.iterdir():
        program.chmod(0o755)
    folders = {"ERELONG_KERNELS": str(tmp_path / "image"), "NUMBA_CACHE_DIR": str(tmp_path / "volume/numba")}
    run = partial(subprocess.check_output, env=folders | {"PATH": f"{programs}:/usr/bin:/bin"}, text=True)
    run([DEPLOY / "entrypoint.sh", "--compile"])
    assert run([DEPLOY / "entrypoint.sh", "serve", "two words"]) == "serve|two words|"
