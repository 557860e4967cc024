"""How long the first run after an install spends on compiling the kernels, without the torch members."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time

_WARM_UP = (
    "from erelong_protocol.settings import BASE_MEMBERS, Settings; from predictors.engine.warmup import warm_up; "
    "warm_up(Settings(members=BASE_MEMBERS))"
)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        for title in ("compiling the kernels", "with them cached"):
            began = time.perf_counter()
            subprocess.run([sys.executable, "-c", _WARM_UP], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True)
            print(f"An engine's start, {title}: {time.perf_counter() - began:.1f} s")
