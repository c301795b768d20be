"""The `airflow-streams` command. Results go to standard output; logs and progress to standard error."""

import io
import logging
import signal
import sys

from ..core.errors import StreamError
from .commands import app
from .terminal import FAILED, StderrHandler, exit_with

__all__ = ["app", "main"]


def main() -> None:
    log = logging.getLogger("airflow_streams_provider")
    log.handlers = [StderrHandler()]
    log.propagate = False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the locale lacks must not fail a committed run
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except StreamError as error:
        exit_with(error, FAILED)
