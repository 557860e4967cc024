import gzip
import os
import random

import pytest
from msgspec.structs import replace

from connectors.errors import InputError
from connectors.feed import live as feed_module
from connectors.feed.live import Feed
from connectors.feed.packing import unpack
from connectors.jobs import emitted
from connectors.parsing.options import ReadOptions
from tests.connectors.support import DATA, HEADER, MIB, T0, UTC, condor, events_of, outline, row, unexpected


@pytest.fixture
def live(run):
    run.append(HEADER)
    run.start().drain()
    return run


def pending(*job_ids):
    return "".join(row(job_id, "PENDING") for job_id in job_ids)


def ids(events):
    return [int(float(event.job.job_id)) for event in events if event.job]


@pytest.mark.parametrize("name", ["slurm/sacct_steps.psv", "htcondor/EventLog"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_existing_content_is_history(run, name, pack):
    run.append(pack((DATA / name).read_bytes()))
    events = run.start().drain()
    assert [replace(event, source=None, sequence=None) for event in events] == events_of(DATA / name)
    assert [event.sequence for event in events] == list(range(1, len(events) + 1))
    assert run.start().drain() == []


def test_a_restart_in_history_keeps_its_numbers_though_the_file_grew(run, monkeypatch):
    monkeypatch.setattr(feed_module, "BATCH", 2)
    run.append(HEADER + pending(3, 4, 5, 6, 7))
    assert run.start().step() == []
    events = run.step() + run.step(save=False)
    run.append(pending(1))
    run.rotate()
    run.append(HEADER + pending(2))
    assert ids(events + run.start().drain()) == [3, 4, 5, 6, 7, 1, 2]


def test_history_is_skipped_after_the_state_is_wiped_but_new_lines_are_not(run):
    run.append(HEADER + pending(1))
    assert ids(run.start().drain()) == [1]
    run.saved = None
    assert run.start().drain() == []
    run.append(pending(2))
    assert ids(run.drain()) == [2]


def test_a_path_added_later_is_history(live, write):
    live.paths.append(write(HEADER + row(1, "COMPLETED", 0, 1, 2), "older.log"))
    live.append(pending(2))
    assert outline(live.start().drain()) == [("submitted", "1"), ("started", "1"), ("ended", "1"), ("submitted", "2")]


def test_repeated_rows_give_only_what_is_new(live):
    seen = []
    for each in [
        row(1, "PENDING", eligible=None),
        row(1, "PENDING", eligible=10),
        row(1, "PENDING", eligible=None),
        row(1, "RUNNING", 0, 30, eligible=20),
        row(1, "REQUEUED", 0, 30, 40, eligible=20),
        row(1, "PENDING", 40),
        row(1, "COMPLETED", 40, 50, 60),
    ]:
        live.append(HEADER + each + HEADER + each)
        seen.append([(event.kind, event.job.attempt) for event in live.drain()])
        live.start()
    assert seen == [
        [("submitted", 1)],
        [("eligible", 1)],
        [("held", 1)],
        [("eligible", 1), ("started", 1)],
        [("ended", 1)],
        [("submitted", 2)],
        [("started", 2), ("ended", 2)],
    ]


def test_a_job_first_seen_past_waiting_is_not_submitted(live):
    live.append(row(1, "COMPLETED", 0, 1, 2) + row(2, "RUNNING", 0, 1))
    assert outline(live.drain()) == [("ended", "1"), ("started", "2")]


def test_old_jobs_are_forgotten_without_being_emitted_again(live, monkeypatch):
    monkeypatch.setattr(emitted, "MAX_ENDED", 10)
    rows = "".join(row(n, "COMPLETED", 0, 1, 100 - n) for n in range(40))
    live.append(rows)
    assert len(live.drain()) == 40
    assert len(unpack(live.saved["tables"]).emitted.ended) <= 10
    live.append(rows + row(99, "COMPLETED", 0, 1, 200))
    assert ids(live.drain()) == [99]


def test_past_the_limit_no_open_job_is_withdrawn_and_the_newest_are_forgotten(live, monkeypatch):
    monkeypatch.setattr(emitted, "MAX_OPEN", 10)
    live.append(pending(*range(12)))
    assert [event.kind for event in live.drain()] == ["submitted"] * 12
    assert len(unpack(live.saved["tables"]).emitted.open) == 9
    live.append(pending(0, 8, 11) + row(10, "COMPLETED", 0, 1, 2))
    assert [(event.kind, event.job.job_id) for event in live.drain()] == [("submitted", "11"), ("ended", "10")]


def test_a_row_waits_a_moment_for_its_steps(live):
    live.append(row(1, "COMPLETED", 0, 1, 2))
    assert live.step() == []
    live.append(row("1.batch", "COMPLETED", 1, 1, 2, rss="5M"))
    assert live.step() == []
    live.now += 0.25
    assert [event.job.memory_used_bytes for event in live.step()] == [5 * MIB]


def test_a_half_written_line_waits_even_across_a_restart(run):
    run.append(HEADER + pending(1)[:-3])
    assert run.start().drain() == run.start().drain() == []
    run.append(pending(1)[-3:])
    assert [event.job.name for event in run.drain()] == ["fit"]


def test_only_what_came_while_down_is_retrospective(live):
    live.append(pending(1))
    live.start()
    live.append(pending(2))
    assert [event.retrospective for event in live.drain()] == [True, False]


def test_a_missing_file_is_waited_for(run, caplog):
    assert run.start().drain() == []
    assert caplog.text.count("does not exist") == 1
    run.append(condor(0, 1, 0))
    assert [(event.kind, event.retrospective) for event in run.drain()] == [("submitted", False)]


def test_without_following_the_input_must_exist_and_is_read_to_its_end(run):
    with pytest.raises(InputError, match="no such file"):
        run.start(follow=False)
    run.append(HEADER + pending(1))
    run.start(follow=False).drain()
    run.append(pending(2).rstrip())
    assert ids(run.start(follow=False).step() + run.step()) == [2]
    run.now += 60
    assert run.step() == []


def test_ticks_keep_the_logs_own_clock(live):
    live.now += 60
    assert live.step() == []
    live.append(pending(1))
    live.step()
    live.now += 9
    assert live.step() == []
    live.now += 1
    assert [(event.kind, event.time, event.sequence) for event in live.step()] == [("tick", T0 + 10, None)]


def test_a_busy_log_gets_ticks_too(live):
    kinds = []
    for number in range(1, 26):
        live.append(pending(number))
        live.now += 1
        kinds += [event.kind for event in live.step()]
    assert (kinds.count("submitted"), kinds.count("tick")) == (25, 2)


def test_a_row_from_the_far_future_moves_no_clock(live):
    live.append(pending(1) + row(2, "PENDING", 2 * 10**9))
    live.drain()
    live.now += 10
    [tick] = live.step()
    assert T0 + 10 <= tick.time < T0 + 20
    live.append(pending(1))
    assert live.drain() == []


def test_ticks_never_pass_the_wall_clock(live):
    live.append(row(1, "PENDING", int(live.now - T0) + 200))
    live.drain()
    live.now += 10
    assert [event.time for event in live.step()] == [live.now]


def test_the_old_file_is_finished_after_a_rename(live):
    with live.path.open("a") as writer:
        live.rotate()
        live.append("")
        live.drain()
        writer.write(pending(1))
    live.append(HEADER + row(9, "4x") + pending(2))
    assert ids(live.drain()) == [1, 2]
    assert [each.line for each in live.rejected] == [2]


def test_truncation_is_noticed_though_the_file_is_as_long_again(live, caplog):
    live.append(pending(1))
    live.drain()
    live.path.write_text(HEADER + pending(2, 3))
    assert ids(live.drain()) == [2, 3]
    assert "may have been missed" in caplog.text


def test_new_lines_never_take_the_numbers_of_lost_ones(live, caplog):
    live.append(pending(1))
    live.drain()
    live.append(pending(2, 3, 4))
    live.drain(save=False)
    live.path.write_text(HEADER + pending(5))
    assert ids(live.start().drain()) == [5]
    assert "may have been missed" in caplog.text


def test_htcondors_rewritten_header_does_not_hide_its_old_file(run):
    def header(size):
        return f"008 (-01.-01.-01) 2024-03-05 09:00:00 Global JobLog: sequence=1 size={size}\n...\n"

    run.append(header(0) + condor(0, 1, 0))
    run.start().drain()
    run.append(condor(0, 2, 1))
    with run.path.open("r+") as file:
        file.write(header(9))
    run.rotate()
    run.append(header(0) + condor(28, 2, 1, 'Owner = "ann"', "TriggerEventTypeNumber = 0"))
    assert [(event.job.job_id, event.job.user) for event in run.start().drain()] == [("2.0", "ann")]


def test_a_log_tailed_in_pieces_with_restarts_ends_its_jobs_as_history_does(run):
    path = DATA / "htcondor/EventLog"
    data, events = path.read_bytes(), []
    run.start().drain()
    for start in range(0, len(data), 3001):
        run.append(data[start : start + 3001])
        events += run.start().step() + run.step() + run.step()
    events += run.drain()
    assert run.rejected == []
    assert sorted(outline(events)) == sorted(outline(events_of(path)))
    ends = [{e.job.key: e.job for e in each if e.kind == "ended"} for each in (events, events_of(path))]
    assert ends[0] == ends[1]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_no_job_is_lost_to_torn_writes_rotations_or_crashes(live, seed):
    chance, events = random.Random(seed), []
    for job_id in range(30):
        text = pending(job_id)
        cut = chance.randrange(len(text))
        for piece in (text[:cut], text[cut:]):
            live.append(piece)
            live.now += chance.choice([0, 0.25])
            crash = chance.random() < 0.2
            events += live.step(save=not crash)
            if crash:
                live.start()
        if job_id % 10 == 5:
            live.rotate()
            live.append(HEADER)
    assert list(dict.fromkeys(ids(events + live.drain()))) == list(range(30))
    assert live.rejected == []


def test_a_live_file_in_no_known_format_is_reported_and_can_recover(run):
    run.start().drain()
    run.append("hello\n")
    run.drain()
    run.append(HEADER + pending(1))
    assert ids(run.drain()) == [1]
    assert [(each.line, "known format" in each.reason) for each in run.rejected] == [(1, True)]
    assert run.feed.rejected == 1


def test_unusable_state_and_sources_are_explained(live, tmp_path):
    with pytest.raises(InputError, match="cluster 'default'"):
        Feed(live.paths, ReadOptions(cluster="other"), unexpected, live.saved)
    with pytest.raises(InputError, match="damaged"):
        Feed(live.paths, UTC, unexpected, live.saved | {"tables": "AAAA"})
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe"):
        Feed([tmp_path / "pipe"], UTC, unexpected)


def test_a_log_is_silent_until_its_first_record_and_not_again_after_a_restart(run):
    def is_silent():
        run.drain()
        return run.feed.status.sources["log-1"].is_silent

    run.append(HEADER)
    run.start()
    assert is_silent()
    run.start()
    assert is_silent()
    run.append(pending(1))
    assert not is_silent()
    run.start()
    assert not is_silent()
