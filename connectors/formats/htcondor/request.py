"""What a job's attributes say of its request, and of how it ended."""

from __future__ import annotations

from msgspec.structs import replace

from connectors.formats.htcondor.classad import Ad, amount, number, text
from connectors.options import ReadOptions
from predictors.records import Job, State, Value

MIB = 2**20
IDLE, RUNNING, REMOVED, COMPLETED, HELD, TRANSFERRING, SUSPENDED = range(1, 8)
"""The values of `JobStatus`."""

_TIME_LIMIT_HOLDS = (46, 47)
_LIMITS = ("allowedexecuteduration", "allowedjobduration", "maxruntime")
_ATTRIBUTES = {
    "cmd": "command",
    "args": "arguments",
    "arguments": "arguments",
    "iwd": "work_dir",
    "jobuniverse": "universe",
    "jobflavour": "flavour",
    "dagnodename": "dag_node",
}


class Requests:
    """Reads the attributes that exist at submit: HTCondor's own, and those that the site has declared."""

    def __init__(self, options: ReadOptions) -> None:
        self._cluster = options.cluster
        self._limit = _bare(options.limit_attribute or "").lower()
        declared = [_bare(name) for names in options.known_at_submit for name in names.split(",")]
        self._attributes = {name.lower(): name for name in declared} | _ATTRIBUTES

    def blank(self, job_id: str) -> Job:
        return Job(job_id=job_id, cluster=self._cluster, array_id=job_id.partition(".")[0])

    def describe(self, job: Job, ad: Ad) -> Job:
        """The job with what an ad says of its request."""
        if not ad:
            return job
        command, memory, gpus = text(ad, "cmd"), amount(ad, "requestmemory"), amount(ad, "requestgpus")
        limit = amount(ad, self._limit) or min(filter(None, (amount(ad, name) for name in _LIMITS)), default=None)
        priority = number(ad, "jobprio")
        attributes: dict[str, Value] = {
            name: ad[key] for key, name in self._attributes.items() if ad.get(key, "") != ""
        }
        return replace(
            job,
            user=text(ad, "owner") or job.user or (text(ad, "user") or "").partition("@")[0] or None,
            name=text(ad, "jobbatchname") or job.name or (command and command.rpartition("/")[2]) or None,
            account=text(ad, "acctgroup") or job.account or text(ad, "accountinggroup"),
            cpus=amount(ad, "requestcpus") or job.cpus,
            gpus=job.gpus if gpus is None else gpus,
            memory_requested_bytes=int(memory * MIB) if memory else job.memory_requested_bytes,
            time_limit_seconds=limit or job.time_limit_seconds,
            priority=job.priority if priority is None else int(priority),
            attributes=job.attributes | attributes,
        )


def verdict(code: object, reason: object) -> State | None:
    """How a running job ended, if it was held for breaking a limit."""
    if code in _TIME_LIMIT_HOLDS:
        return "timeout"
    # No code means memory: 34 covers disk too, and a site's own policy shares one with all its other rules.
    return "out_of_memory" if "memory" in str(reason).lower() else None


def _bare(name: str) -> str:
    """An attribute's name without the `+` or `MY.` that it has in a submit file."""
    name = name.strip().removeprefix("+")
    return name[3:] if name.lower().startswith("my.") else name
