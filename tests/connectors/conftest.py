import pytest

from tests.connectors.support import Runner


@pytest.fixture
def write(tmp_path):
    def write(content, name="input.log"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def run(tmp_path):
    runner = Runner(tmp_path / "jobs.log")
    yield runner
    if runner.feed:
        runner.feed.close()
