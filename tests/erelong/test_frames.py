"""pandas and NumPy in the Python API."""

import re

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import asdict

import erelong
from erelong_protocol.codec import as_plain, encode
from tests.manual import section
from tests.predictors.support import BASE, START, job, simulated

TIMES = ["submit_time", "start_time", "end_time"]


@pytest.fixture
def frame():
    jobs = pd.DataFrame(map(asdict, simulated(120)))[["job_id", "user", "name", "cpus", "time_limit_seconds", *TIMES]]
    return jobs.assign(**{name: pd.to_datetime(jobs[name], unit="s", utc=True) for name in TIMES})


def test_a_frame_gives_what_its_file_does_however_its_columns_are_typed(frame, tmp_path):
    frame.to_csv(path := tmp_path / "jobs.csv", index=False)
    forecasts, scores, engine = erelong.backtest_frames(str(path), settings=BASE)
    assert (len(forecasts), engine.status().outcomes) == (120, 120)
    assert scores.set_index(["target", "predictor"]).loc[("runtime_seconds", "erelong"), "under_p90"] > 0.7
    limits = pd.to_timedelta(frame["time_limit_seconds"], unit="s")
    typed = frame.assign(cpus=frame["cpus"].astype(float), user=frame["user"].astype("category"), timelimit=limits)
    typed = typed.drop(columns="time_limit_seconds").set_index("job_id")
    typed["end_time"] = typed["end_time"].dt.tz_convert("Asia/Tokyo")
    pd.testing.assert_frame_equal(erelong.backtest_frames(typed, settings=BASE).forecasts, forecasts)


def test_rows_that_are_left_out_are_reported(frame):
    frame.loc[5, "end_time"] = frame.loc[5, "submit_time"] - pd.Timedelta(days=1)
    with pytest.warns(UserWarning, match="1 rows are left out. The first is line 7 of DataFrame"):
        assert len(erelong.backtest_frames(frame, settings=BASE).forecasts) == 119


def test_their_numbers_and_times_are_taken_for_pythons():
    def submitted(time, **fields):
        return erelong.Event(cluster="c", time=time, kind="submitted", job=job(1, time, **fields))

    moment = pd.Timestamp(START, unit="s", tz="Europe/Oslo")
    theirs = submitted(moment, cpus=np.int64(4), time_limit_seconds=pd.Timedelta(hours=2), gpus=pd.NA, end_time=pd.NaT)
    ours = submitted(START, cpus=4)
    assert encode(as_plain(theirs)) == encode(ours)
    assert erelong.Engine("c", BASE).apply(theirs) == erelong.Engine("c", BASE).apply(ours)
    engine = erelong.Engine("c", BASE)
    assert engine.outlook(theirs.job, np.float32(0.5), np.int64(60)) == engine.outlook(ours.job, 0.5, 60)
    with pytest.raises(erelong.RecordError):
        engine.forecast(job(1, cpus=np.float64("nan")))


@pytest.mark.slow
def test_the_manuals_example_runs(frame, tmp_path, monkeypatch, capsys):
    frame.to_csv(tmp_path / "jobs.csv", index=False)
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", section("workflows.md", "From a notebook"), re.S)[1], {})
    assert re.search(r"last2 .*runtime_seconds_p50", capsys.readouterr().out, re.S)
