"""The `erelong` command: which subcommands there are, and how a failure reaches the user."""

from __future__ import annotations

import atexit
import gc
import logging
import os
import re
import sys
import threading
from importlib.metadata import distributions, requires, version
from typing import Annotated, NoReturn

import typer

from connectors.errors import InputError
from connectors.kafka.config import BrokerError
from erelong.cli import logs
from erelong.cli.commands.advise import advise
from erelong.cli.commands.backtest import backtest
from erelong.cli.commands.clusters import clusters
from erelong.cli.commands.connect import connect
from erelong.cli.commands.demo import demo
from erelong.cli.commands.doctor import doctor
from erelong.cli.commands.eta import eta
from erelong.cli.commands.jobs import jobs
from erelong.cli.commands.monitor import monitor
from erelong.cli.commands.pseudonymise import pseudonymise
from erelong.cli.commands.schema import schema
from erelong.cli.commands.serve import serve
from erelong.cli.commands.simulate import simulate
from erelong.cli.commands.surrogate import surrogate
from erelong.cli.commands.trainer import trainer
from erelong.cli.commands.transfer import transfer
from erelong.cli.commands.worker import worker
from erelong.cli.commands.workflow_config import workflow_config
from erelong.cli.commands.write_back import write_back
from erelong.cli.options.configurable import make_configurable
from erelong.cli.options.groups import with_groups
from erelong.cli.options.logging import log_options
from erelong.cli.usage import InertUsage
from erelong.client import ClientError
from erelong_protocol.records import RecordError
from streams.errors import ServiceError

log = logging.getLogger(__name__)

_long_running = with_groups(logs=log_options)

app = typer.Typer(cls=InertUsage, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(demo)
app.command()(eta)
app.command()(advise)
app.command()(workflow_config)
app.command()(jobs)
app.command()(doctor)
app.command()(backtest)
app.command()(simulate)
app.command()(_long_running(serve))
app.command()(_long_running(connect))
app.command()(_long_running(worker))
app.command()(_long_running(trainer))
app.command()(_long_running(monitor))
app.command()(_long_running(write_back))
app.command()(pseudonymise)
app.command()(schema)
app.add_typer(clusters, name="clusters")
app.add_typer(surrogate, name="surrogate")
app.add_typer(transfer, name="transfer")
make_configurable(app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"erelong {version('erelong')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Forecast when a cluster job will start and how long it will run."""


def _report_dead_thread(death: threading.ExceptHookArgs) -> None:
    # Not for a cancellation, which is how Faust's thread ends when it is stopped while Kafka is away.
    if isinstance(death.exc_value, Exception):
        log.warning("%s", _explain(death.exc_value), exc_info=death.exc_value)


def _explain(error: Exception) -> str:
    if isinstance(error, InputError | BrokerError | ClientError | RecordError | ServiceError):
        return str(error)
    if isinstance(error, OSError):
        reason = error.strerror or str(error)
        return f"{error.filename}: {reason}" if error.filename else reason
    if isinstance(error, ModuleNotFoundError) and (missing := _missing_libraries()):
        return (
            f"this command needs the full install, and this one lacks {', '.join(missing)}. An install for the head "
            "node has no model libraries. For those, run `pip install .` in erelong's source folder."
        )
    return f"unexpected {type(error).__name__}: {error}. Run again with ERELONG_DEBUG=1 for a traceback to report."


def _missing_libraries() -> list[str]:
    names = [re.split(r"[^\w.-]", line)[0] for line in requires("erelong") or () if "extra ==" not in line]
    return [name for name in names if not any(distributions(name=name))]


def _skip_last_collections() -> None:
    """They take almost half a second. With torch they stay, or its bindings would print what is left as leaks."""
    if "torch" not in sys.modules:
        gc.freeze()


def main() -> NoReturn:
    """Run the command line. Exits 0 on success, 1 on failure and 2 on bad usage."""
    logs.configure()
    threading.excepthook = _report_dead_thread
    # Engines hold many objects and make few cycles, so the default pace of collection only costs time.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collections)
    # An event passes between several threads, and beside a refit would wait the default 5 ms at each.
    sys.setswitchinterval(0.001)
    # The models use one thread, but NumPy and SciPy would each start one for every core, which spin for a while.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        try:
            app(prog_name="erelong")
        finally:
            sys.stdout.flush()
    except SystemExit as stop:
        # Typer turns Ctrl-C into 130.
        sys.exit(1 if stop.code == 130 else stop.code)
    except KeyboardInterrupt:
        pass
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        log.error("%s", _explain(error), exc_info=error)
    sys.exit(1)
