"""`pytest --quick`, which `make check` runs: a test that starts a server or another process is left to `make test`.

No list says which those are. A test is left at the moment that it, or one of its fixtures, asks for one.
"""

import multiprocessing.process
import subprocess
import sys

import pytest

from .servers import Server

REASON = "left to make test"


def leave(*_, **__):
    pytest.skip(REASON)


def _is_called_by_a_test():
    """Libraries also start processes, for example to find a shared library when they are imported."""
    frame = sys._getframe(2)
    while frame.f_globals["__name__"] == "subprocess":
        frame = frame.f_back
    return frame.f_globals["__name__"].startswith("tests.")


class Quick:
    """A plugin of pytest."""

    @pytest.fixture(scope="session", autouse=True)
    def no_other_processes(self):
        start = subprocess.Popen.__init__

        def start_for_a_library(*arguments, **options):
            if _is_called_by_a_test():
                leave()
            start(*arguments, **options)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Server, "__init__", leave)
            patch.setattr(multiprocessing.process.BaseProcess, "start", leave)
            patch.setattr(subprocess.Popen, "__init__", start_for_a_library)
            yield

    def pytest_report_teststatus(self, report):
        if report.skipped and REASON in str(report.longrepr):
            return REASON, "", ""
        return None
