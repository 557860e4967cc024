"""A row of `squeue --Format`, put as sacct would print it, so that one parser gives both their meaning."""

from __future__ import annotations

from collections.abc import Sequence

_COLUMNS = {
    "JobArrayID": "JobID",
    "JobID": "JobIDRaw",
    "UserName": "User",
    "Account": "Account",
    "QOS": "QOS",
    "Partition": "Partition",
    "State": "State",
    "SubmitTime": "Submit",
    "EligibleTime": "Eligible",
    "StartTime": "Start",
    "EndTime": "End",
    "TimeUsed": "Elapsed",
    "TimeLimit": "Timelimit",
    "tres-alloc": "ReqTRES",  # the request until the job starts
    "RestartCnt": "Restarts",
    "Reason": "Reason",
    "NodeList": "NodeList",
    "Feature": "Constraints",
    "WCKey": "WCKey",
    "WorkDir": "WorkDir",
    "Name": "JobName",
}
FIELDS, SACCT_COLUMNS = tuple(_COLUMNS), tuple(_COLUMNS.values())

_WAITING = {"PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
_RUNNING = {"RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING"}
_BETWEEN = {"COMPLETING", "STAGE_OUT"}
"""These hide whether the job is over or back in the queue."""
_ABSENT = {"(null)", "NOT_SET"}


def as_sacct_row(values: Sequence[str]) -> tuple[str, ...] | None:
    """The values of `FIELDS` under `SACCT_COLUMNS`, or `None` for a row that tells nothing sure."""
    row = {column: "" if value in _ABSENT else value for column, value in zip(SACCT_COLUMNS, values, strict=True)}
    state = row["State"]
    if state in _BETWEEN:
        return None
    # Of what has not happened yet, squeue prints the scheduler's guess.
    if state in _WAITING:
        row |= {"Start": "", "End": "", "Elapsed": ""}
    elif state in _RUNNING:
        row |= {"State": "RUNNING", "End": "", "Elapsed": ""}
    return tuple(row.values())
