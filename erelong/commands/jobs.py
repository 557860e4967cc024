"""`erelong jobs`."""

from __future__ import annotations

import sys

from connectors.errors import InputError
from erelong.commands import common
from predictors.records import encode


def jobs(
    files: common.Files,
    cluster: common.Cluster = common.DEFAULT_CLUSTER,
    format: common.Format = None,
    timezone: common.Timezone = None,
    year: common.Year = None,
    fields: common.Fields = None,
) -> None:
    """Print the jobs in scheduler logs as JSON, one attempt a line."""
    from connectors.history import read_jobs

    options = common.read_options(cluster, format, timezone, year, fields)
    with common.RejectReporter() as on_reject:
        found = read_jobs(files, options, on_reject)
    if not found:
        message = f"there are no jobs in {', '.join(map(str, files))}"
        if on_reject.count:
            raise InputError(message)
        common.say(f"warning: {message}", style="yellow")
    for job in found:
        sys.stdout.buffer.write(encode(job) + b"\n")
