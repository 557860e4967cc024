"""Run the benchmarks, each in a process of its own so that its peak memory is its own."""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks import backtest
from erelong_protocol.settings import BASE_MEMBERS, has_torch

_BASE = f"--members {','.join(BASE_MEMBERS)}"
ARRAY_LOGS = {"array-log": 500_000, "long-log": 5_000_000}
MODULES = {
    "array": "arrays",
    "compiling": "compiling",
    "growth": "scaling growth",
    "queue": "scaling queue",
    "reading": "reading",
    "tailing": "tailing",
    "backlog": f"streaming backlog {_BASE}",
    "latency": "streaming latency",
    "what-if": "what_if",
    "transfer": "transfer",
    "life": f"streaming life {_BASE}",
    "routing": "routing",
    "bigru": "bigru",
    "scripts": "scripts",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--trace", type=Path, help="a log to backtest; a simulated one by default")
    parser.add_argument("--yardstick", type=Path, help="a script that prints the seconds per job to compare with")
    parser.add_argument("--only", choices=("backtest", *ARRAY_LOGS, *MODULES), action="append")
    args = parser.parse_args()
    for name in args.only or ("backtest", *ARRAY_LOGS, *MODULES):
        if name == "backtest":
            backtest.report(args.trace, args.yardstick)
        elif name in ARRAY_LOGS:
            backtest.report_arrays(ARRAY_LOGS[name], args.yardstick)
        elif name == "bigru" and not has_torch():
            print("The BiGRU's benchmark needs torch: make neural")
        else:
            subprocess.run([sys.executable, "-u", "-m", *f"benchmarks.{MODULES[name]}".split()], check=True)


main()
