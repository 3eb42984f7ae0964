"""What every process that the supervisor starts does first and last."""

import logging
import os
import signal
import sys
from collections.abc import Callable
from threading import Thread
from typing import NoReturn

import msgspec

from voxsieve.interfaces.kafka.assignment import Assignment
from voxsieve.runtime.logs import configure_logging
from voxsieve.runtime.memory import start_trimming_memory
from voxsieve_engine.common.errors import VoxsieveError

logger = logging.getLogger(__name__)


def run_child(run_assignment: Callable[[Assignment], object]) -> NoReturn:
    """The supervisor writes the assignment to standard input, where no process list shows it."""
    assignment = msgspec.json.decode(sys.stdin.readline(), type=Assignment)
    configure_logging(assignment.role)
    if assignment.role == "ingest":
        os.nice(10)  # A bulk enrolment can wait for a core, and a search cannot.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the supervisor, which then sends SIGTERM.
    Thread(target=_exit_with_supervisor, daemon=True).start()
    start_trimming_memory()
    status = 1
    try:
        run_assignment(assignment)
        status = 0
    except VoxsieveError as error:
        logger.error("stopping: %s", error)
    except Exception:
        logger.exception("stopping")
    # An orderly exit would let Faust commit, or wait on its threads. Unanswered messages must come again.
    os._exit(status)


def _exit_with_supervisor() -> None:
    sys.stdin.read()
    os._exit(1)
