"""The files in a state folder."""

import asyncio
import gzip
import json
from contextlib import closing

import pytest

from streams.access import Access
from streams.checkpoints import Checkpoints
from streams.clusters import Clusters, EngineThread
from streams.config import Config
from streams.errors import ServiceError
from streams.forecast_file import ForecastFile
from streams.journal import Journal
from tests.streams.inputs import submitted


def restore(config, owner="serve"):
    async def run():
        with EngineThread(config) as engines:
            return await Checkpoints(config, engines, owner).restore(), await engines.call(Clusters.statuses)

    return asyncio.run(run())


@pytest.fixture
def saved(tmp_path):
    config = Config(state=tmp_path, access=Access(listen=("127.0.0.1", 0)))

    async def run():
        with EngineThread(config) as engines:
            await engines.call(Clusters.apply, submitted("1"), None, "here")
            await Checkpoints(config, engines, "serve").save({"journal": 7})

    asyncio.run(run())
    return config


def test_a_checkpoint_holds_the_engines_with_their_position(saved):
    position, [status] = restore(saved)
    assert (position, status.cluster, status.forecasts) == ({"journal": 7}, "sim", 1)


def test_another_commands_checkpoint_is_refused(saved):
    with pytest.raises(ServiceError, match="belongs to `erelong serve`"):
        restore(saved, "worker")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:40] + bytes([data[40] ^ 0xFF]) + data[41:],
        lambda data: b"",
        lambda data: gzip.compress(json.dumps(json.loads(gzip.decompress(data)) | {"version": 99}).encode()),
    ],
    ids=["truncated", "corrupt", "empty", "newer"],
)
def test_a_damaged_checkpoint_is_named(saved, damage):
    path = saved.state / "checkpoint.json.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ServiceError, match=r"checkpoint\.json\.gz cannot be loaded"):
        restore(saved)


def test_the_journal_keeps_its_count_and_position_when_pruned(tmp_path):
    with closing(Journal(tmp_path / "journal")) as journal:
        assert (journal.position(), journal.after(0)) == (None, None)
        journal.append(b"one", 1.0, {"offset": 1})
        journal.append(b"", 2.0, {"offset": 2})
        journal.prune(1)
    with closing(Journal(tmp_path / "journal")) as journal:
        assert (journal.position(), journal.after(1)) == ({"offset": 2}, None)
        journal.append(b"two", 3.0, {"offset": 3})
        assert journal.after(1) == (2, 3.0, b"two")


@pytest.mark.parametrize("applied", [0, 5], ids=["checkpoint lost", "journal lost"])
def test_a_journal_that_does_not_match_the_checkpoint_is_refused(tmp_path, applied):
    with closing(Journal(tmp_path / "journal")) as journal:
        journal.append(b"one", 1.0, {})
        journal.prune(1)
        with pytest.raises(ServiceError, match="does not continue from the checkpoint"):
            journal.after(applied)


@pytest.mark.parametrize(
    ("before", "after"), [(b"", b""), (b'{"a', b""), (b"{}\n", b"{}\n"), (b'{}\n{"a', b"{}\n"), (b"{}\n\0\0", b"{}\n")]
)
def test_a_torn_last_line_is_dropped(tmp_path, before, after):
    path = tmp_path / "out.jsonl"
    path.write_bytes(before)
    ForecastFile(path).close()
    assert path.read_bytes() == after


def test_some_other_file_is_not_cut(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("my only copy")
    with pytest.raises(ServiceError, match="does not look like"):
        ForecastFile(path)
    assert path.read_text() == "my only copy"
