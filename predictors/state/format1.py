"""The migration of an engine's snapshot from format 1. It maps plain data to plain data."""

from __future__ import annotations

import math
import re
import sys

import numpy as np

from predictors.state import format1_models as models
from predictors.state.arrays import Plain, pack, unpack
from predictors.state.columns import name_of
from predictors.state.format1_columns import FEATURES, PINNED
from predictors.state.table import key_of

_BASE_MEMBERS = ("last2", "grtp", "river")
_NEXTFLOW_TAG = re.compile(r"(\x1fnf-\w+?)_?\([^\x1f]*$", re.A)
_SIMILAR_JOB = PINNED["similar_job"]


def from_format_1(data: Plain) -> Plain:
    forecaster, settings, jobs = data["forecaster"], data["settings"], data["ledger"]["open"]
    stacks, latest = forecaster["stacks"], set(data["ledger"]["latest"])
    columns = {target: _columns(target, stack["inputs"], settings["members"]) for target, stack in stacks.items()}
    return {
        "format": 2,
        "cluster": data["cluster"],
        "settings": settings,
        "levels": PINNED["levels"],
        "steps": 1024,
        "facts": _facts(data),
        "examples": {
            "buffers": {
                target: stack["examples"]
                | {"columns": columns[target], "floor": PINNED["floors"][target], "capacity": 40_000}
                for target, stack in stacks.items()
            },
            "feature_columns": list(FEATURES.values()),
            "open_jobs": {"jobs": [_open_job(job, latest) for job in jobs]},
        },
        "models": {
            "stacks": {target: _stack(target, stack, columns[target]) for target, stack in stacks.items()},
            "members": {name: _member(name, saved, settings) for name, saved in forecaster["panel"]["members"].items()},
            "transfer": models.transfer(data["bridge"]),
        },
    }


def _facts(data: Plain) -> Plain:
    forecaster, store = data["forecaster"], data["ledger"]
    predictors = list(dict.fromkeys(("limit", *_BASE_MEMBERS, *data["settings"]["members"])))
    return {
        "clock": _clock(data),
        "sequences": data["sequences"],
        "monitors": data["monitors"],
        "counts": data["counts"],
        "member_failures": forecaster["panel"]["failures"],
        "jobs": {
            "reviews": store["reviews"],
            "closed": dict.fromkeys(store["closed"]),
            "expired": store["given_up"],
            "views": {view["job"]["job_id"]: view for view in store["views"]},
        },
        "targets": forecaster["targets"],
        "floors": PINNED["floors"],
        "features": _features(forecaster["features"], data["counts"].get("started", 0))
        | {"workload": _workload(store["open"], forecaster["features"]["queue"]["places"])},
        "recent_jobs": {
            "by_family": {
                _by_step(family): [dict(zip(_SIMILAR_JOB, job, strict=True)) for job in jobs]
                for family, jobs in forecaster["precedents"].items()
            }
        },
        "request_defaults": {"latest": {_by_step(key): request for key, request in forecaster["habits"].items()}},
        "overrun": forecaster["overrun"]
        | {"seconds": pack(np.full(len(PINNED["levels"]), float(forecaster["overrun"]["seconds"])))},
        "accuracy": {
            target: _renamed(saved, watch="detector") | {"predictors": predictors}
            for target, saved in forecaster["accuracy"].items()
        },
        "trends": _trends(data["trends"]),
    }


def _clock(data: Plain) -> Plain:
    """Format 1 had a bare time, which one job may have put ahead. So the last job but one is what confirms it."""
    jobs = [one["job"] for one in (*data["ledger"]["open"], *data["ledger"]["views"])]
    times = sorted(job["end_time"] or job["start_time"] or job["submit_time"] or 0 for job in jobs)
    confirmed = min(times[-2], data["now"]) if len(times) > 1 else data["now"]
    return {"now": data["now"], "confirmed": confirmed, "latest_job": confirmed, "settled": confirmed}


def _features(data: Plain, starts: int) -> Plain:
    queue, texts = data["queue"], data["library"]
    sketches = {sha256: [sketch["fingerprint"], sketch] for sha256, sketch in texts["sketches"].items()}
    return {
        "attributes": data["attributes"] | {"texts": models.table(data["attributes"]["texts"])},
        "allocations": {"starts": starts},
        "texts": {"sketches": sketches, "laws": texts["laws"]},
        "queue": {
            "totals": _totals(queue["places"]),
            "capacities": queue["capacities"],
            "has_queued": starts >= 100,
            "activity": {"table": models.table(queue["activity"])},
        },
        "histories": {target: _table_by_step(table) for target, table in data["histories"].items()},
    }


def _by_step(key: str) -> str:
    """A Nextflow task's tag was part of its family. Of the families that become one, the latest stands for all."""
    return _NEXTFLOW_TAG.sub(r"\1", key)


def _table_by_step(table: Plain) -> Plain:
    rows = {_by_step(key): row for row, key in enumerate(table["keys"])}
    kept = sorted(rows, key=rows.__getitem__)
    return models.table({"keys": kept, "cells": pack(unpack(table["cells"])[[rows[key] for key in kept]])})


def _totals(places: Plain) -> Plain:
    names = ("running", "cpus", "since", "expected")
    columns = {name: [place[k] for place in places.values()] for k, name in enumerate(names, 1)}
    columns["keys"] = [[*map(key_of, place[0])] for place in places.values()]
    return {"jobs": list(places), **{name: pack(np.array(values)) for name, values in columns.items()}}


def _workload(jobs: list[Plain], places: Plain) -> Plain:
    """Each open job becomes a group of its own, with runtimes around the one that was expected of it."""
    groups = {}
    for number, job in enumerate(jobs):
        _, running, cpus, since, expected = places.get(job["key"], (None, False, 1, job["changed_at"], 3600))[:5]
        groups[str(number)] = {
            "job": job["request"] | {"partition": job["job"]["partition"]},
            "stage": "running" if running else "waiting" if job["key"] in places else "held",
            "cpus": cpus,
            "family": job["request"]["user"] or "",
            **dict.fromkeys(("since", "queued", "moved_at"), since),
            "runtimes": [math.log(expected + 60) + shift for shift in (-1.1, -0.7, -0.3, 0, 0.3, 0.7, 1.1, 2.1)],
            "members": {job["key"]: 0},
        }
    return {"groups": groups, "next_number": len(groups)}


def _trends(data: Plain) -> Plain:
    samplers = {name: data[name] | {"taken": dict.fromkeys(data[name]["taken"])} for name in ("submits", "ends")}
    detectors = {
        kind: {
            name.removeprefix(f"{kind}."): _renamed(saved, born="first_at")
            for name, saved in data.items()
            if name.startswith(f"{kind}.")
        }
        for kind in ("error", "forecast")
    }
    return _renamed(data, board="recent_forecasts") | samplers | {"detectors": detectors}


def _open_job(data: Plain, latest: set[str]) -> Plain:
    forecasts = {
        "prediction": data["assessment"] and _prediction(data["assessment"]),
        "scored": data["judged"],
        "update": None if data["forecast"] == data["judged"] else data["forecast"],
        "scores": list(data["scores"].items()),
    }
    issued_at = data["forecast"]["issued_at"] if data["forecast"] else 0
    return data | {"forecasts": forecasts, "issued_at": issued_at, "is_latest": data["key"] in latest}


def _prediction(data: Plain) -> Plain:
    targets = {
        target: {
            "distribution": [target, saved["logs"], saved["ceiling"] or sys.float_info.max],
            "example": dict(zip(("row", "burst_size", "number", "base_logs"), saved["ticket"], strict=True)),
            "predictions": saved["opinions"],
            "members": saved["members"],
        }
        for target, saved in data["estimates"].items()
    }
    return {"features": data["features"], "targets": targets, "confidence": data["confidence"]}


def _columns(target: str, inputs: list[str], members: list[str]) -> list[str]:
    versions = FEATURES | {name_of(column): column for column in PINNED["derived"][target]}
    off = (name for name in inputs if name.startswith("member.") and name.split(".")[1] not in (*members, "parts"))
    versions |= {name: f"{name}@off" for name in off}
    return [versions.get(name, name) for name in inputs]


def _stack(target: str, data: Plain, columns: list[str]) -> Plain:
    next_update, next_time = data["next_step"]
    return {
        "gbdt": models.trees(data["blender"], target, columns[: columns.index("trees")]),
        "mdn": models.mdn(data["network"], target, columns[: columns.index("floor") + 1]),
        "neural": data["adviser"] and models.neural_mdn(data["adviser"], target, columns),
        "calibration": data["calibration"],
        "schedule": {
            "credit": data["credit"],
            "updates": data["happenings"],
            "next_update": next_update,
            "next_time": next_time,
        },
    }


def _member(name: str, data: Plain, settings: Plain) -> Plain:
    if name == "last2":
        return {"latest": data}
    if name == "river":
        return {"regressors": {target: data[target] | {"fingerprint": PINNED["river"][target]} for target in data}}
    if name == "grtp":
        fingerprint = {"fingerprint": PINNED["literal_grtp" if settings["literal_grtp"] else "grtp"]}
        catalogues = {
            target: saved | fingerprint | {"table": models.table(saved["table"])}
            for target, saved in data["catalogues"].items()
        }
        return data | {"catalogues": catalogues}
    return models.member(name, data, settings)


def _renamed(data: Plain, **names: str) -> Plain:
    return {names.get(key, key): value for key, value in data.items()}
