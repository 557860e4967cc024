import subprocess
import sys

import pytest

from tests.processes import ENVIRONMENT, PATIENCE

PROGRAM = """
import logging

from predictors.kernel import kernel

logging.basicConfig(level=logging.INFO)

@kernel
def twice(number):
    return 2 * number

print(twice(2), twice(0.5))
"""


@pytest.mark.slow
def test_compiling_is_announced_once_and_loading_from_the_cache_is_not(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    for announcements in (1, 0):
        done = subprocess.run(
            [sys.executable, program], env=ENVIRONMENT, capture_output=True, text=True, timeout=PATIENCE, check=True
        )
        assert (done.stdout, done.stderr.count("Compiling the models")) == ("4 1.0\n", announcements)


ROUTINES = """
from predictors.kernel import routine

@routine
def scaled(number):
    return factor() * number

@routine
def factor():
    return {}
"""


@pytest.mark.slow
def test_a_change_to_a_routine_in_another_file_leaves_no_stale_kernel(tmp_path):
    program = tmp_path / "program.py"
    program.write_text("from routines import scaled\n" + PROGRAM.replace("2 * number", "scaled(number)"))
    for factor in (2, 30):
        (tmp_path / "routines.py").write_text(ROUTINES.format(factor))
        output = subprocess.check_output([sys.executable, program], env=ENVIRONMENT, text=True, timeout=PATIENCE)
        assert output == f"{2 * factor} {factor / 2}\n"
