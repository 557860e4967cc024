"""What private mode shows."""

from __future__ import annotations

from predictors.records import Job

# An allow-list, so that a new field stays hidden. A QOS is often named after its account, and a hold's reason
# may quote a path.
_SHOWN = (
    *("job_id", "cluster", "partition", "array_id", "attempt", "state", "priority"),
    *("submit_time", "eligible_time", "start_time", "end_time", "runtime_seconds", "time_limit_seconds"),
    *("cpus", "gpus", "nodes", "cpu_seconds", "memory_requested_bytes", "memory_used_bytes"),
)


def anonymous(job: Job) -> Job:
    """The job with nothing that tells whose it is, or what it runs."""
    return Job(**{field: getattr(job, field) for field in _SHOWN})
