"""An engine's saved state, in three tiers, so that it outlives changes to the features and the models.

| tier | holds | when the code has changed |
|---|---|---|
| facts | what happened: open jobs, histories, the queue, counters | a new field takes its default; else a migration |
| examples | rows with their column names and their target's scale | matched by name; a new column is missing |
| models | weights and trees, each with its fingerprint | restored, copied by name, or refitted from the examples |

A member keeps its own facts and examples beside its weights, so that they come and go with it.
"""

from __future__ import annotations

from collections import Counter

from msgspec import Struct, field

from erelong_protocol.lru import LruDict
from erelong_protocol.records import Site
from predictors.distribution import LEVELS
from predictors.engine.batches import Batches
from predictors.engine.clock import Clock
from predictors.engine.job_store import JobStore
from predictors.engine.prediction import Moments
from predictors.engine.recent_jobs import RecentJobs
from predictors.engine.request_defaults import RequestDefaults
from predictors.engine.saved_jobs import SavedJobs
from predictors.engine.sharing import Sharing
from predictors.features.extractor import Features
from predictors.monitoring.accuracy import Accuracy
from predictors.monitoring.trends import TrendMonitor
from predictors.stacking.calibration import Overrun
from predictors.stacking.replay_buffer import STEPS, ReplayBuffer
from predictors.stacking.stack import StackState
from predictors.state.arrays import Plain
from predictors.state.columns import Columns
from predictors.targets import RESPONSE, RUNTIME, WAIT, Target
from predictors.transfer.model import TransferState

FORMAT = 2


class Facts(Struct):
    """`sequences` has each source's latest sequence number, and `monitors` each node monitor's.

    `run` counts a simulator's `timelines`. `targets` are those that the cluster has shown that it reports, and `floors`
    those of the log scales on which the histories are kept.
    """

    site: Site = field(default_factory=Site)
    scheduler: str | None = None
    clock: Clock = field(default_factory=Clock)
    timelines: list[str] = []
    run: int = 1
    sequences: LruDict[str, int] = field(default_factory=LruDict)
    monitors: LruDict[str, int] = field(default_factory=LruDict)
    counts: Counter[str] = field(default_factory=Counter)
    member_failures: dict[str, int] = {}
    jobs: JobStore = field(default_factory=JobStore)
    targets: tuple[Target, ...] = (RUNTIME, WAIT, RESPONSE)
    floors: dict[str, float] = {}
    features: Features = field(default_factory=Features)
    recent_jobs: RecentJobs = field(default_factory=RecentJobs)
    request_defaults: RequestDefaults = field(default_factory=RequestDefaults)
    moments: Moments = field(default_factory=Moments)
    batches: Batches = field(default_factory=Batches)
    sharing: Sharing = field(default_factory=Sharing)
    overrun: Overrun = field(default_factory=Overrun)
    accuracy: dict[str, Accuracy] = {}
    trends: TrendMonitor = field(default_factory=TrendMonitor)


class Examples(Struct):
    """Each target's replay buffer, and the open jobs with their predictions.

    An open job has its features under `feature_columns`, and for each target a row under that buffer's columns.
    """

    buffers: dict[str, ReplayBuffer] = {}
    feature_columns: Columns = ()
    open_jobs: SavedJobs = field(default_factory=SavedJobs)


class Models(Struct):
    stacks: dict[str, StackState] = {}
    members: dict[str, Plain] = {}
    transfer: TransferState = field(default_factory=TransferState)


class EngineState(Struct, kw_only=True):
    """`settings` are those that it last ran with. `levels` and `steps` say how quantiles and rows are laid out."""

    format: int = FORMAT
    cluster: str
    settings: Plain = {}
    levels: list[float] = field(default_factory=LEVELS.tolist)
    steps: int = STEPS
    facts: Facts
    examples: Examples
    models: Models

    @classmethod
    def new(cls, cluster: str) -> EngineState:
        """The tiers have no defaults, so that a snapshot which lacks one is refused."""
        return cls(cluster=cluster, facts=Facts(), examples=Examples(), models=Models())

    def __post_init__(self) -> None:
        if (self.levels, self.steps) != (LEVELS.tolist(), STEPS):
            raise ValueError("its quantile levels or its rows' resolution are not this version's, and need a migration")
