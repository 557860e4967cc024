"""The migration of the learned models from format 1. It maps plain data to plain data.

Format 1 saved no columns or fingerprints. `format1_models.json` records those of that release, and never changes.
"""

from __future__ import annotations

from importlib.resources import files

import numpy as np
import orjson

from predictors.state.arrays import Arrays, Plain, pack, pack_all, unpack, unpack_all
from predictors.state.fingerprint import Fingerprint
from predictors.state.format1_columns import PINNED
from predictors.state.table import key_of
from predictors.training.request import current_weights, new_request

_MODELS = orjson.loads(files(__package__).joinpath("format1_models.json").read_bytes())
_NEW_NAMES = {
    "bumps.weight": "mixture.weight",
    "bumps.bias": "mixture.bias",
    "met": "has_mean",
    "middles": "target_means",
    "taught": "has_target",
    "pictures": "image_numbers",
    "trust": "weights",
}
_TREES = ("roots", "splits", "leaves", "gains")


def table(data: Plain) -> Plain:
    return data | {"keys": pack(np.array([*map(key_of, data["keys"])], np.int64))}


def trees(data: Plain, target: str, inputs: list[str]) -> Plain:
    regular_at, extra_at = data["counts"]
    schedule = {
        "regular_at": regular_at,
        "early_at": extra_at if 0 < extra_at < regular_at else None,
        "may_go_early": extra_at == 0,
    }
    fingerprint = {"inputs": inputs, "scale": [PINNED["floors"][target], 1024]}
    return _refits(data["refit"], data["trees"] if data["trees"]["roots"]["data"] else None, fingerprint, schedule)


def mdn(data: Plain, target: str, inputs: list[str], kind: str = "mdn") -> Plain:
    arrays, scale = unpack(data["state"]), [PINNED["floors"][target], 1024]
    return {
        "fingerprint": {"inputs": inputs, "components": _MODELS[kind][target], "sizes": [64, 32], "scale": scale},
        "steps": data["steps"],
        "moments": data["moments"],
        "parameters": pack(arrays[[0, 2, 3]]),
        "average": pack(arrays[1]),
    }


def neural_mdn(data: Plain, target: str, inputs: list[str]) -> Plain:
    return data | {"network": mdn(data["network"], target, inputs, "neural_mdn"), "weight": data["share"]}


def member(name: str, data: Plain, settings: Plain) -> Plain:
    fingerprint = _MODELS[name]["fingerprint"]
    if name == "bigru":
        fingerprint = fingerprint | {"components": [settings["encoder"], *fingerprint["components"][1:]]}
    state, schedule = {"bigru": _bigru, "gat": _gat, "script": _script}[name](data)
    state["examples"] |= _MODELS[name]["examples"]
    return state | {"model": _refits(data["refit"], data["weights"], fingerprint, schedule)}


def transfer(data: Plain) -> Plain:
    sources = {
        cluster: {
            "pairs": saved["pairs"],
            "rows": _renamed(saved["rows"]),
            "errors": saved["errors"],
            "fingerprint": _MODELS["transfer"],
            "steps": saved["network"]["steps"],
            "parameters": saved["network"]["arrays"],
        }
        for cluster, saved in data["links"].items()
    }
    return {"latest": data["latest"], "loads": data["loads"], "runs": data["runs"]["kept"], "sources": sources}


def _bigru(data: Plain) -> tuple[Plain, Plain]:
    saved, (due_at, last_at, is_early, may_go_early) = data["examples"], data["schedule"]
    finished = unpack(saved["finished"])
    finished = np.roll(finished, -saved["count"], 0)  # it was a ring
    rows = np.concatenate((unpack(saved["open"]).reshape(-1, finished.shape[1]), finished))
    state = {
        "windows": dict(zip(_MODELS["bigru"]["windows"], map(table, data["windows"]["shelves"]), strict=True)),
        "examples": {"count": saved["count"], "open_keys": saved["keys"], "rows": pack(rows)},
    }
    early = {"early_at": due_at if is_early else None, "may_go_early": may_go_early and not is_early}
    return state, {"regular_at": due_at, "last_at": last_at, **early}


def _gat(data: Plain) -> tuple[Plain, Plain]:
    (waits, count, due_at, early_round), rounds = data["counts"], data["refit"]["cuts"]
    parts = [unpack(data["graphs"][name]) for name in ("awaited", "older", "recent")]
    context = len(_MODELS["gat"]["examples"]["columns"]["context"])
    layout = [
        ("nodes", "u1", (36, 12)),
        ("context", "<f2", (context,)),
        ("identity", "<u2", (4,)),
        ("wait_class", "<u2"),
    ]
    graphs = np.frombuffer(np.concatenate(parts).tobytes(), layout)
    fields = {name: pack(graphs[name]) for name, *_ in layout}
    names = "cpu_seconds", "counted_at", "last_wait", "mean_wait", "submitted_at", "burst"
    users = {key: dict(zip(names, values, strict=True)) for key, values in data["view"]["users"].items()}
    state = {
        "view": data["view"] | {"users": users},
        "waits": waits,
        "log_edges": _MODELS["gat"]["log_edges"],
        "typical": data["typical"],
        "examples": {"count": count, "open_keys": data["awaited"], "older": len(parts[1]), "graphs": fields},
    }
    early = {"early_at": due_at if early_round > rounds else None, "may_go_early": early_round < rounds}
    return state, {"regular_at": due_at, **early}


def _script(data: Plain) -> tuple[Plain, Plain]:
    saved, (due_at, started_before) = data["examples"], data["schedule"]
    outcomes = np.array([row[4] for row in saved["rows"]], np.float32).reshape(-1, 2)
    examples = dict(zip(("started", "finished", "waiting"), saved["counts"], strict=True))
    examples |= {"jobs": [row[:4] for row in saved["rows"]], "arrays": saved["inputs"] | {"outcomes": pack(outcomes)}}
    state = {"scripts_seen_at": data["album"], "examples": examples, "started_before": started_before}
    return state, {"regular_at": due_at}


def _refits(data: Plain, weights: Plain | None, fingerprint: Plain, schedule: Plain) -> Plain:
    pending = data["lesson"] and {
        "request": pack_all(_request(unpack_all(data["lesson"]), Fingerprint(**fingerprint), data["cuts"] - 1)),
        "due_at": data["due_at"],
        "delay": data["delay"],
        "local": data["fitting"],
    }
    return {
        "fingerprint": fingerprint,
        "weights": weights and _renamed(weights),
        "schedule": schedule,
        "pending": pending,
        "rounds": data["cuts"],
        "installed_round": data["in_use"],
        "refits": data["count"],
        "released": data["released"],
        "refitted_at": data["refitted_at"],
        "has_trainer": data["delegated"],
    }


def _request(old: Arrays, fingerprint: Fingerprint, seed: int) -> Arrays:
    weights = current_weights(old) or {name: old[name] for name in _TREES if len(old.get("roots", ()))}
    examples = {name: old[name] for name in old if not name.startswith(("weights.", "about", *_TREES))}
    # `about` ended with the seed, after the number of fresh examples, after the BiGRU's encoder.
    about = zip(("fresh", "encoder"), map(np.array, old.get("about", [])[-2::-1]), strict=False)
    return new_request(_renamed(examples) | dict(about), _renamed(weights), fingerprint, seed)


def _renamed(arrays: Plain) -> Plain:
    return {_NEW_NAMES.get(name, name): array for name, array in arrays.items()}
