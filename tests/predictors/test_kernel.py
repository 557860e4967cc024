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
