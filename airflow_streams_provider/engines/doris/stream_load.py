"""Stream Load, its two-phase commit, and the state of a label."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from random import choice
from typing import Final
from urllib.parse import quote

from ...core.errors import ConfigError, DataError, PolicyError, StreamError, TransientError
from ...core.remedies import FOR_A_BAD_ROW, Remedy
from ...core.schema import TableName
from ...core.wording import counted
from ..sql.session import GRANT_ADVICE
from .http_client import Answer, Body, DorisHttp, Redirect
from .settings import Settings

COMMITTED_STATES: Final = ("COMMITTED", "VISIBLE")
_LONGEST_CAUSE: Final = 1000  # characters in a message
_LACKS_ROW: Final = "An update leaves out a value, and the table may lack the row that has it."
_COPY_AGAIN: Final = Remedy("use full_refresh", mode="cdc")
_EXACT_LOAD_HEADERS: Final = {
    "format": "json",  # CSV can't tell the text \N from NULL
    "read_json_by_line": "true",
    "strict_mode": "true",
    "max_filter_ratio": "0",
    "timezone": "+00:00",
    "timeout": "259200",  # the most that Doris allows; http_timeout limits how long it may be silent
}


class AlreadyLoaded(TransientError):
    """A load with this label is committed. Nothing was taken from the body."""


class StreamLoader:
    def __init__(self, settings: Settings, check_cancelled: Callable[[], None]) -> None:
        self._settings = settings
        self._http = DorisHttp(settings, check_cancelled)

    def load(self, table: TableName, label: str, headers: Mapping[str, str], body: Body, about: object) -> Answer:
        """One load, which takes all rows or none. An unfinished load that has the label is aborted first.

        Errors name `about`, since `table` may be a staging table.
        """
        answer = self._send(table, label, {**_EXACT_LOAD_HEADERS, **headers, "label": label}, body, about)
        if refused := answer.get("NumberFilteredRows", 0) + answer.get("NumberUnselectedRows", 0):
            cause = self._cause(answer, "Message", "FirstErrorMsg", "ErrorURL")
            problem = f"{about}: Doris did not take {counted(refused, 'row')}: {cause}."
            if "partial_columns" in headers:
                raise DataError(f"{problem} {_LACKS_ROW}", remedies=[_COPY_AGAIN])
            raise DataError(problem, remedies=FOR_A_BAD_ROW)
        if "new rows in partial update" in str(answer.get("Message")):  # from 3.1 on, no row is counted as filtered
            raise DataError(f"{about}: {self._cause(answer, 'Message')}. {_LACKS_ROW}", remedies=[_COPY_AGAIN])
        if answer.get("Status") == "Publish Timeout":  # committed, so it must not be sent again
            self.await_visible(table, label)
        elif answer.get("Status") != "Success":
            raise self._error(about, answer)
        return answer

    def _send(self, table: TableName, label: str, headers: Mapping[str, str], body: Body, about: object) -> Answer:
        """Sends the body. While an unfinished load holds the label, it aborts that one and tries again."""
        path = _path(table, "_stream_load")
        body_is_used = False

        def chunks() -> Iterator[bytes | memoryview]:
            nonlocal body_is_used
            body_is_used = True
            yield from body

        for _ in self._tries_until_timeout():
            backend = self._choose_backend(path)
            answer = self._http.request(backend, "PUT", path, headers, chunks())
            if isinstance(answer, Redirect):
                raise ConfigError(f"{backend} redirects loads, as a backend does not. Correct fenodes or benodes.")
            if answer.get("Status") != "Label Already Exists":
                return answer
            if body_is_used:  # it can't be sent a second time
                break
            if answer.get("ExistingJobStatus") == "FINISHED":
                raise AlreadyLoaded(f"{about}: the load {label} is committed already.")
            self._second_phase(table, "abort", {"label": label})
        raise TransientError(f"{about}: the load {label} of an earlier try is still running. Try again.")

    def _choose_backend(self, path: str) -> str:
        if self._settings.backends:
            return choice(self._settings.backends)
        # The frontend is asked with no rows, since it would drop those that it got.
        answer = self._http.ask_frontend("PUT", path, {"Expect": "100-continue"})
        if isinstance(answer, Redirect):
            return answer.node
        if "Status" in answer:
            raise ConfigError(f"{self._http.frontend} takes loads itself, as no frontend does. Name it in benodes.")
        raise self._error(self._http.frontend, answer)

    def commit(self, table: TableName, transaction: int) -> bool:
        """Commits a precommitted load, which may be done twice. Returns False if the load was aborted."""
        answer = self._second_phase(table, "commit", {"txn_id": str(transaction)})
        if earlier := re.search("is already (committed|visible|aborted)", str(answer.get("msg")).lower()):
            return earlier[1] != "aborted"
        if answer.get("status") != "Success":
            raise self._error(table, answer)
        return True

    def abort(self, table: TableName, transaction: int) -> None:
        """Aborts a precommitted load. If this fails, Doris does it after a while."""
        with suppress(StreamError):
            self._second_phase(table, "abort", {"txn_id": str(transaction)})

    def _second_phase(self, table: TableName, operation: str, which_load: Mapping[str, str]) -> Answer:
        return self._http.ask("PUT", _path(table, "_stream_load_2pc"), {**which_load, "txn_operation": operation})

    def state(self, table: TableName, label: str) -> str:
        """Doris's word for the state of a load, such as PRECOMMITTED, VISIBLE or UNKNOWN."""
        answer = self._http.ask("GET", f"/api/{quote(table.schema, '')}/get_load_state?label={quote(label)}", {})
        if answer.get("code") != 0:
            raise self._error(table, answer)
        return str(answer["data"])

    def await_visible(self, table: TableName, label: str) -> None:
        """Waits while the load is committed and readers can't see its rows yet."""
        for _ in self._tries_until_timeout():
            if self.state(table, label) != "COMMITTED":
                return
        raise TransientError(f"{table}: the load {label} is committed, and its rows are not visible yet. Try again.")

    def interrupt(self) -> None:
        self._http.interrupt()

    def _tries_until_timeout(self) -> Iterator[None]:
        """Yields at once, and then after pauses that grow to a second."""
        deadline = time.monotonic() + self._settings.timeout
        pause = 0.04
        yield
        while time.monotonic() < deadline:
            time.sleep(pause)
            pause = min(pause * 2, 1)
            yield

    def _error(self, about: object, answer: Answer) -> StreamError:
        cause = self._cause(answer, "Message", "msg", "data")
        if re.search("(?i)denied|unauthorized", cause):
            return PolicyError(f"{about}: {cause}. {GRANT_ADVICE}")
        if re.search("(?i)time ?out|timed out", cause):
            return TransientError(f"{about}: {cause}. Try again.")
        return StreamError(f"{about}: {cause}.")

    def _cause(self, answer: Answer, *fields: str) -> str:
        """What these fields of the answer say, fit for a message."""
        texts = (str(answer[name]).strip(" .\n") for name in fields if answer.get(name))
        return self._http.without_secrets("; ".join(texts))[:_LONGEST_CAUSE]


def _path(table: TableName, action: str) -> str:
    return "/".join(["/api", *(quote(part, "") for part in table), action])
