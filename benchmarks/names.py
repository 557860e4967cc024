"""What job names are worth: the same log replayed with them, and with them removed.

python -m benchmarks.names LOG
"""

from __future__ import annotations

import sys
from pathlib import Path

from msgspec.structs import replace

import erelong
from predictors.settings import BASE_MEMBERS


def _nameless(event: erelong.Event) -> erelong.Event:
    return replace(event, job=event.job and replace(event.job, name=None))


def main(log: Path) -> None:
    events = erelong.read_events([log], erelong.ReadOptions(), print)
    for title, replayed in (("with names", iter(events)), ("without", map(_nameless, events))):
        sheets = erelong.replay(erelong.Engine("default", erelong.Settings(members=BASE_MEMBERS)), replayed).sheets()
        for sheet in filter(None, map(sheets.get, ("runtime_seconds", "memory_bytes"))):
            half = sheet.part(slice(len(sheet) // 2, None))
            ours, last2 = half.figures("erelong"), half.figures("last2")
            print(
                f"{title:10} {sheet.target.short:7} {len(half):,} jobs: "
                f"log error {ours.log_error:.3f} (last-2 {last2.log_error:.3f}), "
                f"within 20% {ours.within_20_percent:.1%} ({last2.within_20_percent:.1%}), "
                f"p90 covers {half.coverage()['p90']:.1%}"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
