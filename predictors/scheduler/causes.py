"""Why a job waits, in plain words. They name no other user, job or reservation."""

from __future__ import annotations

import math

from erelong_protocol.facts import Block, Cap, QueueRow
from erelong_protocol.records import Cause
from predictors.scheduler import peaks
from predictors.scheduler.groups import Group, dependencies_of, pools_of, ready_at
from predictors.scheduler.inventory import ARRAY, USES, Pool
from predictors.scheduler.layout import CAP, CPUS, GPUS, HARDWARE, MEMORY, THROTTLE
from predictors.scheduler.refusals import amount_text, over_cap
from predictors.scheduler.workload import Workload
from predictors.state.table import key_of

CLOSED = "its partition has no usable CPUs"

_BLOCKS: dict[Block, str] = {
    "held": "it is held until someone releases it",
    "dependency": "a job that it depends on did not end as it requires",
    "request": "the scheduler will not run its request as it stands",
    "budget": "its account or QOS has used up its budget",
    "partition": "its partition is down",
}
_HARDWARE = {"cpus": CPUS, "memory": MEMORY, "gpus": GPUS}
_HOLDERS = {"user": "its user is", "account": "its account is", "all": "its QOS or partition is"}
_PLAIN = {
    "none": "there is room for it, so it should start soon",
    "queue": "jobs ahead of it come first",
    "backlog": "a long queue is ahead of it",
}
_MAX_NAMED = 3


def block_of(workload: Workload, job_id: str, group: Group) -> str | None:
    """What is known to keep a job from starting at all."""
    row = workload.own_row(job_id, group)
    if row.blocked:
        return _with_reason(_BLOCKS[row.blocked], row)
    if ready_at(group, workload.row_of(group)) < math.inf:
        return None
    if group.mixed:
        return _with_reason("it is not yet free to start, and the queue is too long to follow it", row)
    return "it is held, or waits for something that the log does not show"


def why_never(workload: Workload, group: Group) -> str | None:
    """Why the simulation never starts a job, unless that may be its own fault."""
    row, inventory = workload.row_of(group), workload.inventory
    if awaited := _awaited(workload, group, row):
        return f"it waits for {awaited}, whose end is not in sight"
    demand = inventory.demand(group.job, group.cpus, row)
    if refusal := over_cap(group.job, demand, inventory):
        return refusal
    if inventory.footprint(demand).pieces and not inventory.nodes.could_hold(demand, usable=True):
        return "too few of the nodes that it could run on are up"
    return None


def cause_of(workload: Workload, group: Group, kind: str, now: float) -> Cause:
    """The words for one of `starts.CAUSES`."""
    row = workload.row_of(group)
    pools = pools_of(group, row, workload.inventory)[0]
    if kind in _HARDWARE:
        return _hardware(workload, group, kind, pools, now)
    if kind in ("cap", "throttle") and (full := _full(workload, group, pools, CAP if kind == "cap" else THROTTLE)):
        return Cause(kind=kind, text=_cap_text(full, _size(workload, full)))
    if kind == "dependency":
        return Cause(kind=kind, text=f"it waits for {_awaited(workload, group, row) or 'another job'} to end")
    if kind == "begin_time":
        return Cause(kind=kind, text="it asked for a later start", then="it may begin", time=ready_at(group, row))
    if kind == "reservation":
        return _reservation(workload, group, now)
    if kind == "unknown":
        return Cause(kind=kind, text=_with_reason("it seems to have room, so a rule of the site may hold it back", row))
    return Cause(kind=kind, text=_PLAIN.get(kind, _PLAIN["queue"]))


def _with_reason(text: str, row: QueueRow) -> str:
    return f"{text} ({row.reason})" if row.reason else text


def _awaited(workload: Workload, group: Group, row: QueueRow) -> str:
    ids = [job_id for job_id in dependencies_of(group, row) if workload.is_open(job_id)]
    more = f" and {len(ids) - _MAX_NAMED} more" if len(ids) > _MAX_NAMED else ""
    return (ids and f"job{'s' * (len(ids) > 1)} {', '.join(ids[:_MAX_NAMED])}{more}") or ""


def _size(workload: Workload, pool: Pool) -> float:
    cells = workload.pools.cells[workload.pools.find(key_of(pool.key))]
    stated, inferred = float(cells[peaks.STATED]), peaks.inferred_size(cells)
    return stated or inferred


def _used(workload: Workload, pool: Pool) -> float:
    return float(workload.pools.cells[workload.pools.find(key_of(pool.key)), peaks.USED])


def _full(workload: Workload, group: Group, pools: tuple[Pool, ...], kind: int) -> Pool | None:
    """The pool of this kind in which the least share is free."""
    sized = [pool for pool in pools if pool.kind == kind and _size(workload, pool) < math.inf]
    return max(sized, key=lambda pool: _used(workload, pool) / _size(workload, pool), default=None)


def _cap_text(pool: Pool, size: float) -> str:
    if pool.key.startswith(ARRAY):
        return f"its array may run only {size:,.0f} task{'' if size == 1 else 's'} at once"
    cap: Cap | None = pool.cap
    amount = amount_text(USES[pool.use], size, cap.gpu_type if cap else None)
    if cap is None:
        return f"its user seems to be limited to {amount}"
    return f"{_HOLDERS[cap.per]} limited to {amount}, and too little of that is left"


def _hardware(workload: Workload, group: Group, kind: str, pools: tuple[Pool, ...], now: float) -> Cause:
    use = _HARDWARE[kind]
    pool = _full(workload, group, tuple(pool for pool in pools if pool.use == use), HARDWARE)
    if pool is None:
        return Cause(kind=kind, text=_PLAIN["queue"])
    size, used, name = _size(workload, pool), _used(workload, pool), USES[use]
    amount, place = amount_text(name, size, pool.gpu_type), f" in {pool.partition}" if pool.partition else ""
    if use == MEMORY:
        text = f"no node{place} has enough memory free"
    elif used >= size:
        text = f"all {amount}{place} are in use" if size > 1 else f"the only {amount[2:]}{place} is in use"
    else:
        text = f"{used:,.0f} of {amount}{place} are in use, and it does not fit in the rest"
    end = workload.first_end(pool.key, now)
    return Cause(kind=kind, text=text, then=None if end is None else "the first is free", time=end)


def _reservation(workload: Workload, group: Group, now: float) -> Cause:
    inventory, row = workload.inventory, workload.row_of(group)
    bins = inventory.footprint(inventory.demand(group.job, group.cpus, row)).bins
    pairs = zip(inventory.resources.reservations or (), inventory.nodes.windows["bins"].tolist(), strict=True)
    ahead = [one for one, own in pairs if own & bins and one.end > now and one.name != row.reservation]
    if not ahead:
        return Cause(kind="reservation", text="its nodes are reserved")
    first = min(ahead, key=lambda one: one.start)
    name = "maintenance" if first.maintenance else "a reservation"
    if first.start <= now:
        return Cause(kind="reservation", text=f"its nodes are taken for {name}", then="that ends", time=first.end)
    return Cause(kind="reservation", text=f"it would not end before {name}", then="that begins", time=first.start)
