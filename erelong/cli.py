"""The `erelong` command: which subcommands there are, and how a failure reaches the user."""

from __future__ import annotations

import gc
import logging
import os
import sys
import threading
from importlib.metadata import version
from typing import Annotated, NoReturn

import typer

from connectors.brokers import BrokerError
from connectors.errors import InputError
from erelong.commands.backtest import backtest
from erelong.commands.common import say
from erelong.commands.connect import connect
from erelong.commands.demo import demo
from erelong.commands.jobs import jobs
from erelong.commands.serve import serve
from erelong.commands.worker import worker
from predictors.records import RecordError
from streams.errors import ServiceError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(demo)
app.command()(jobs)
app.command()(backtest)
app.command()(serve)
app.command()(connect)
app.command()(worker)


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


class _OneLine(logging.Handler):
    """Shows a log record, ours or a library's, as a line with no traceback."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            say(record.getMessage())
        else:
            say(f"warning: {record.getMessage()}", style="yellow")


def _configure_logging(debug: bool) -> None:
    if debug:
        logging.basicConfig(level=logging.INFO)
        return
    # The Kafka clients log every retry as an error. What matters comes back as an exception.
    logging.basicConfig(level=logging.CRITICAL, handlers=[_OneLine()])
    for package in ("connectors", "erelong", "predictors", "streams"):
        logging.getLogger(package).setLevel(logging.INFO)
    threading.excepthook = _report_dead_thread


def _report_dead_thread(death: threading.ExceptHookArgs) -> None:
    # Not for a cancellation, which is how Faust's thread ends when it is stopped while Kafka is away.
    if isinstance(death.exc_value, Exception):
        say(f"warning: {_explain(death.exc_value)}", style="yellow")


def _explain(error: Exception) -> str:
    if isinstance(error, InputError | BrokerError | RecordError | ServiceError):
        return str(error)
    if isinstance(error, OSError):
        reason = error.strerror or str(error)
        return f"{error.filename}: {reason}" if error.filename else reason
    return f"unexpected {type(error).__name__}: {error}. Run again with ERELONG_DEBUG=1 for a traceback to report."


def main() -> NoReturn:
    """Run the command line. Exits 0 on success, 1 on failure and 2 on bad usage."""
    debug = bool(os.environ.get("ERELONG_DEBUG"))
    _configure_logging(debug)
    # Engines hold many objects and make few cycles, so the default pace of collection only costs time.
    gc.set_threshold(100_000)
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
        if debug:
            raise
        say(f"error: {_explain(error)}", style="red")
    sys.exit(1)
