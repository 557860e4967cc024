"""Write this version's checkpoint fixture: `python -m tests.streams.old_checkpoint`.

Every later version must load it. Once it is released, leave it alone: raise the version, add a migration, and write
the next one beside it.
"""

import tempfile
from pathlib import Path

from predictors.engine import Engine
from streams.checkpoints import VERSION
from streams.seeds import save_seed
from tests.streams.inputs import DATA, SETTINGS, events_in, write_history

FOLDER = DATA / "checkpoints"
PATH = FOLDER / f"version-{VERSION}.json.zst"
JOBS = 600
SAVED_EVENTS = 1450
"""By then trees have been fitted, and some jobs are open."""


def events():
    with tempfile.TemporaryDirectory() as folder:
        return events_in(write_history(Path(folder, "sacct.log"), JOBS))


def main():
    engine = Engine("sim", SETTINGS)
    for event in events()[:SAVED_EVENTS]:
        engine.apply(event)
    FOLDER.mkdir(exist_ok=True)
    save_seed(PATH, engine)
    print(f"Wrote {PATH}: {PATH.stat().st_size:,} bytes.")


if __name__ == "__main__":
    main()
