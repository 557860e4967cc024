"""Run the benchmarks, each in a process of its own so that its peak memory is its own."""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks import backtest


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--trace", type=Path, help="a log to backtest; a simulated one by default")
    parser.add_argument("--yardstick", type=Path, help="a script that prints the seconds per job to compare with")
    parser.add_argument("--only", choices=("backtest", "growth", "queue"))
    args = parser.parse_args()
    if args.only in (None, "backtest"):
        backtest.report(args.trace, args.yardstick)
    for name in ("growth", "queue"):
        if args.only in (None, name):
            subprocess.run([sys.executable, "-m", "benchmarks.scaling", name], check=True)


main()
