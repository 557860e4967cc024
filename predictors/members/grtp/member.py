"""GRTP: forecasts from catalogues of a job's earlier runs.

From Goyeneche, "A job response time prediction method for production Grid computing environments". The
meta-model picks the fields that matter. A catalogue (WHC) is the job's identity plus one subset of them, and
filled with a job's values (an iWHC) it selects the earlier outcomes that match. Each iWHC forecasts by TBQT
clustering, and the one with the lowest discounted error answers.

The thesis also admits a job's final status as a field. Here only what is known at submit may be one.
"""

from __future__ import annotations

from collections import deque
from functools import lru_cache
from operator import attrgetter

import numpy as np
from msgspec import Struct, field

from erelong_protocol.explanation import Catalogue
from erelong_protocol.families import SEPARATOR, text_of
from erelong_protocol.records import Job
from erelong_protocol.settings import Settings
from predictors.features.scopes import Scopes
from predictors.members.base import ModelInput, Prediction
from predictors.members.grtp.catalogues import Catalogues, CataloguesState
from predictors.members.grtp.metamodel import choose_fields
from predictors.state.arrays import Indices
from predictors.state.table import key_of
from predictors.targets import RESPONSE, RUNTIME, TARGETS, Target

MAX_RECORDS = 4000
"""How many of the latest outcomes the meta-model is chosen from."""
MAX_ATTRIBUTES = 16

_FIELDS = ("partition", "qos", "account", "cpus", "gpus", "nodes", "time_limit_seconds", "memory_requested_bytes")


_values_of = attrgetter(*_FIELDS)


def fields_of(job: Job) -> dict[str, str]:
    """Whichever submit-time fields this job has. Like jobs may get the same object."""
    fields = _fields(_values_of(job))
    if not job.attributes:
        return fields
    names = sorted(job.attributes)[:MAX_ATTRIBUTES]
    return fields | {f"attributes.{text_of(name)}": text_of(job.attributes[name]) for name in names}


@lru_cache(maxsize=4096)
def _fields(values: tuple[object, ...]) -> dict[str, str]:
    return {name: text_of(value) for name, value in zip(_FIELDS, values, strict=True) if value is not None}


def catalogue_keys(identity: str, fields: dict[str, str], chosen: list[str]) -> Indices:
    """One key for each subset of the chosen fields, from the bare identity to the most specific."""
    return _keys(identity, *chosen, *map(fields.get, chosen))


@lru_cache(maxsize=4096)
def _keys(identity: str, *names_and_values: str | None) -> Indices:
    texts, count = [identity], len(names_and_values) // 2
    for name, value in zip(names_and_values[:count], names_and_values[count:], strict=True):
        texts += [f"{text}{SEPARATOR}{name}={value or ''}" for text in texts]
    return np.array([*map(key_of, texts)])


class Grtp:
    """The member. With the setting `literal_grtp` it keeps the thesis's threshold, discount and plain sums."""

    class State(Struct):
        """Each record is a job's family and fields, a target and its outcome. `fields` is the meta-model.

        `generation` counts changes to the catalogues, after which open jobs' memos no longer apply.
        """

        records: deque[tuple[str, dict[str, str], str, float]] = field(default_factory=deque)
        learned: int = 0
        fields: list[str] = []
        generation: int = 0
        catalogues: dict[str, CataloguesState] = {}

    def __init__(self, settings: Settings, state: State) -> None:
        self.state = state
        self.catalogues = {
            target: Catalogues(target, settings.literal_grtp, state.catalogues.get(target.name))
            for target in (RUNTIME, RESPONSE)
        }
        state.records = deque(state.records, MAX_RECORDS)
        state.catalogues = {target.name: catalogues.state for target, catalogues in self.catalogues.items()}
        for target, catalogues in self.catalogues.items():
            if catalogues.needs_refit:
                self._refit(target, catalogues)

    def predict(self, inputs: ModelInput, targets: tuple[Target, ...]) -> dict[Target, Prediction]:
        keys = catalogue_keys(inputs.scopes.family, fields_of(inputs.job), self.state.fields)
        predictions = {}
        for target, catalogues in self.catalogues.items():
            if target in targets and (found := catalogues.predict(keys, self.state.generation)):
                value: float = round(found.value)
                if target is RUNTIME and inputs.job.time_limit_seconds:
                    value = min(value, inputs.job.time_limit_seconds)
                predictions[target] = Prediction(value, found.memo, found.confidence)
        return predictions

    def learn(self, inputs: ModelInput, target: Target, actual: float, prediction: Prediction | None) -> None:
        if target not in self.catalogues:
            return
        keys = catalogue_keys(inputs.scopes.family, fields := fields_of(inputs.job), self.state.fields)
        memo = prediction.memo if prediction else None
        if memo is not None and memo.item(-1) != self.state.generation:
            memo = None  # it holds the forecasts of other catalogues than today's
        self.catalogues[target].learn(keys, float(actual), memo)
        self.state.records.append((inputs.scopes.family, fields, target.name, float(actual)))
        self.state.learned += 1
        doubled = 16 <= self.state.learned < MAX_RECORDS and self.state.learned.bit_count() == 1
        if doubled or self.state.learned % MAX_RECORDS == 0:
            self._choose_fields()

    def catalogue(self, job: Job, scopes: Scopes) -> Catalogue | None:
        """The catalogue that answers for a job's runtime."""
        found = self.catalogues[RUNTIME].answering(catalogue_keys(scopes.family, fields_of(job), self.state.fields))
        if found is None:
            return None
        subset, runtimes, value = found
        fields = [name for bit, name in enumerate(self.state.fields) if subset >> bit & 1]
        return Catalogue(fields=fields, runtimes_seconds=runtimes, forecast_seconds=round(value))

    def _choose_fields(self) -> None:
        """Choose the fields again, and fill the catalogues that are new from the records at hand."""
        jobs = [record for record in self.state.records if record[2] == RUNTIME.name]
        chosen = sorted(choose_fields([job[0] for job in jobs], [job[1] for job in jobs]))
        if chosen == self.state.fields:
            return
        missing: dict[Target, dict[int, bool]] = {target: {} for target in self.catalogues}
        for identity, fields, name, actual in self.state.records:
            catalogues, new = self.catalogues[TARGETS[name]], missing[TARGETS[name]]
            keys = catalogue_keys(identity, fields, chosen).tolist()
            keys = [key for key in keys if new.setdefault(key, not catalogues.table.find(key))]
            catalogues.learn(np.array(keys, np.int64), actual, None)
        self.state.fields = chosen
        self.state.generation += 1

    def _refit(self, target: Target, catalogues: Catalogues) -> None:
        for identity, fields, name, actual in self.state.records:
            if name == target.name:
                keys = catalogue_keys(identity, fields, self.state.fields)
                prediction = catalogues.predict(keys)
                catalogues.learn(keys, actual, prediction.memo if prediction else None)
        self.state.generation += 1
