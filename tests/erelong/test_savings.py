"""What a replay gathers beside the scores: the advice's savings, the scheduler's stand-in, and the alerts."""

from msgspec.structs import replace

from erelong.backtest.alerts import EVENTS_A_LOOK, Alerts
from erelong.backtest.replay import replay, replay_decoded
from erelong.backtest.savings import Saving, Savings
from erelong_protocol.advice import Suggestion
from erelong_protocol.records import Event, Job
from erelong_protocol.settings import Settings
from erelong_protocol.trends import Drift
from predictors.engine.engine import Engine
from tests.erelong.scores import T0

DAY = 86400


def new_engine():
    return Engine("c", Settings(members=("last2",)))


def events_of(*runs):
    """Each run is a submit, a start and an end, in seconds after T0, of a job that asks for 4 CPUs for a day."""
    events = []
    for number, (submit, start, end) in enumerate(runs):
        job = Job(job_id=str(number), cluster="c", user="ada", submit_time=T0 + submit, cpus=4, time_limit_seconds=DAY)
        running = replace(job, start_time=T0 + start, state="running")
        done = replace(running, end_time=T0 + end, runtime_seconds=end - start, state="completed")
        steps = ("submitted", job), ("started", running), ("ended", done)
        events += [Event(cluster="c", time=one.latest_time, kind=kind, job=one) for kind, one in steps]
    return sorted(events, key=lambda event: event.time)


def test_only_lowered_requests_that_suffice_are_a_saving():
    saving, lower = Saving(), Suggestion(verdict="lower", similar_jobs=9, asked=100, advised=30)
    for suggestion, used, stopped in [
        (lower, 30, False),
        (lower, 31, False),
        (lower, 20, True),
        (replace(lower, verdict="raise", advised=200), 90, False),
        (replace(lower, verdict="set", asked=None), 10, False),
    ]:
        saving.add(suggestion, used, stopped=stopped, weight=2, at_stake=5)
    assert saving == Saving(jobs=4, lowered=3, cut_short=2, asked=800, freed=140, lost=10)


def test_advice_is_taken_at_submit_so_a_surprise_is_cut_short_and_asking_changes_nothing():
    events = events_of(*((700 * n, 700 * n + 1, 700 * n + 601) for n in range(150)), (2 * DAY, 2 * DAY + 1, 3 * DAY))
    engine, watched, alone = new_engine(), [], []
    savings = Savings(engine)
    replay_decoded(engine, events, watched.append, [savings.observe])
    assert (savings.time.jobs, savings.time.cut_short, savings.time.asked) == (151, 1, 151 * 4 * DAY)
    assert 0 < savings.time.freed < (savings.time.lowered - 1) * 4 * (DAY - 600)
    assert savings.memory == Saving()
    replay(new_engine(), events, alone.append)
    assert watched == alone


def test_the_stand_in_waits_for_the_running_jobs_limit_whenever_it_really_ends():
    def planned(end):
        capacity = Event(cluster="c", time=T0, kind="capacity", cpus=4)
        events = events_of((0, 1, end), (3600, end + 1, end + 9))
        return replay(new_engine(), [capacity, *events]).sheets()["wait_seconds"].predictions["scheduler"][-1]

    assert planned(4000) == planned(50_000)
    assert 0.9 < planned(4000) / (DAY - 3600) < 1.1


def test_alerts_outlast_the_engines_memory_and_leave_out_a_users_news(monkeypatch):
    engine, first = new_engine(), Drift(T0, "runtime_seconds", "outcome", True, partition="gpu")
    alerts, trends, second = Alerts(engine), engine.trends(), replace(first, time=T0 + 1)
    kept = [first, second, replace(first, time=T0 + 2, user="ada")]
    monkeypatch.setattr(engine, "trends", lambda: replace(trends, drifts=kept))
    for _ in range(EVENTS_A_LOOK):
        alerts.observe(Event(cluster="c", time=T0, kind="tick"))
    kept[:] = [recovered := replace(second, recovered_at=T0 + DAY)]
    assert alerts.read() == [first, recovered]
