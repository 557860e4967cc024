"""The members of one engine, which predict and learn together."""

from __future__ import annotations

import logging
from pkgutil import resolve_name

from erelong_protocol.members import MEMBERS
from erelong_protocol.records import Job
from erelong_protocol.settings import Settings
from erelong_protocol.texts import FindTexts
from predictors.members.base import Member, ModelInput, Prediction, ReadsScripts, Trained
from predictors.plausible import plausible
from predictors.state.arrays import Plain
from predictors.state.codec import dump, load
from predictors.state.fingerprint import report_change
from predictors.targets import LARGEST, Target

BASELINE = "last2"

log = logging.getLogger(__name__)


def build_member(name: str, settings: Settings, saved: Plain | None = None) -> Member:
    """A member from its saved state, or a new one. Its module is imported only now, since some take seconds."""
    cls = resolve_name(f"predictors.members.{MEMBERS[name].path}")
    member: Member = cls(settings, load(saved or {}, cls.State))
    return member


class Ensemble:
    """A member that fails is left out and counted. Last-2 always runs, since it is also the baseline."""

    def __init__(self, settings: Settings, saved: dict[str, Plain], failures: dict[str, int]) -> None:
        self.members = {name: build_member(name, settings, saved.get(name)) for name in (BASELINE, *settings.members)}
        self.failures = {name: failures.get(name, 0) for name in self.members}
        for name in sorted(saved.keys() ^ self.members.keys()) if saved else ():
            report_change(
                name, "is no longer a member, and is dropped" if name in saved else "is new, and starts empty"
            )
        self.trained = {name: member for name, member in self.members.items() if isinstance(member, Trained)}

    def dump(self) -> dict[str, Plain]:
        """Each member's state. It is plain data, so that loading it needs the code of only the members in use."""
        return {name: dump(member.state) for name, member in self.members.items()}

    def predict(
        self, inputs: ModelInput, targets: tuple[Target, ...]
    ) -> tuple[dict[Target, dict[str, Prediction]], list[str]]:
        """Each target's predictions by member, and the names of the members that failed. It changes nothing."""
        predictions: dict[Target, dict[str, Prediction]] = {target: {} for target in targets}
        failed = []
        for name, member in self.members.items():
            try:
                given = member.predict(inputs, targets)
                for prediction in given.values():
                    if not 0 <= prediction.value <= 10 * LARGEST:
                        raise ValueError(f"{prediction.value} is not a valid prediction")
            except Exception:
                self._report(name)
                failed.append(name)
                continue
            for target, prediction in given.items():
                predictions[target][name] = prediction
        return predictions, failed

    def count_failures(self, failed: list[str]) -> None:
        for name in failed:
            self.failures[name] += 1

    def learn(
        self, inputs: ModelInput, target: Target, actual: float, predictions: dict[str, Prediction], *, teaches: bool
    ) -> None:
        """The baseline takes in every outcome, and the others those of a job that `teaches`."""
        for name, member in self.members.items() if teaches else ((BASELINE, self.members[BASELINE]),):
            try:
                member.learn(inputs, target, actual, predictions.get(name))
            except Exception:
                self._report(name)
                self.failures[name] += 1

    def observe(self, key: str, job: Job, now: float, inputs: ModelInput | None) -> None:
        for name, member in self.trained.items():
            try:
                member.observe(key, plausible(job), now, inputs)
            except Exception:
                self._report(name)
                self.failures[name] += 1

    def recall(self, find: FindTexts) -> None:
        for member in self.members.values():
            if isinstance(member, ReadsScripts):
                member.recall(find)

    def _report(self, name: str) -> None:
        if not self.failures[name]:
            log.exception("Member %s failed and was left out. Further failures are only counted.", name)
