"""Doris's HTTP interface: Stream Load, its two-phase commit, and the state of a label."""

import json
import re
import socket
import time
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from random import choice
from typing import Any, Final
from urllib.parse import quote, urlsplit

from ...core.errors import ConfigError, DataError, PolicyError, StreamError, TransientError
from ...core.schema import TableName
from ...core.wording import counted
from ..sql.session import BAD_ROW, NO_RIGHT
from .settings import Settings

Answer = dict[str, Any]
Body = Iterable[bytes | memoryview]
LANDED: Final = ("COMMITTED", "VISIBLE")
_CONNECT_SECONDS: Final = 30
_LONGEST_ANSWER: Final = 2**20
_LACKS_ROW: Final = "An update leaves out a value, and the table may lack the row that has it. Use full_refresh."
_EXACTLY: Final = {
    "format": "json",  # CSV can't tell the text \N from NULL
    "read_json_by_line": "true",
    "strict_mode": "true",
    "max_filter_ratio": "0",
    "timezone": "+00:00",
    "timeout": "259200",  # the most that Doris allows; it is silence that we limit
}


class AlreadyLoaded(TransientError):
    """A load with this label is committed. Nothing was taken from the body."""


class StreamLoader:
    def __init__(self, settings: Settings, check_cancelled: Callable[[], None]) -> None:
        self._settings, self._check_cancelled = settings, check_cancelled
        self._token = b64encode(f"{settings.user}:{settings.password}".encode()).decode()
        self._socket: socket.socket | None = None
        self._frontends = list(settings.frontends)

    def load(self, table: TableName, label: str, headers: Mapping[str, str], body: Body, about: object) -> Answer:
        """One load, which takes all rows or none. An unfinished load that has the label is aborted first."""
        answer = self._under_label(table, label, {**_EXACTLY, **headers, "label": label}, body, about)
        if left := answer.get("NumberFilteredRows", 0) + answer.get("NumberUnselectedRows", 0):
            cause = self._said(answer, "Message", "FirstErrorMsg", "ErrorURL")
            remedy = _LACKS_ROW if "partial_columns" in headers else BAD_ROW
            raise DataError(f"{about}: Doris did not take {counted(left, 'row')}: {cause}. {remedy}")
        if "new rows in partial update" in str(answer.get("Message")):  # from 3.1 on, no row is counted as filtered
            raise DataError(f"{about}: {self._said(answer, 'Message')}. {_LACKS_ROW}")
        if answer.get("Status") == "Publish Timeout":  # committed, so it must not be sent again
            self.await_visible(table, label)
        elif answer.get("Status") != "Success":
            raise self._failure(about, answer)
        return answer

    def _under_label(
        self, table: TableName, label: str, headers: Mapping[str, str], body: Body, about: object
    ) -> Answer:
        path, started = _path(table, "_stream_load"), False

        def chunks() -> Iterator[bytes | memoryview]:
            nonlocal started
            started = True
            yield from body

        for _ in self._patience():
            # The frontend is asked with no rows, since it would drop those that it got.
            backend = choice(self._settings.backends) if self._settings.backends else self._backend(path)
            answer = self._exchange(backend, "PUT", path, headers, chunks())
            if isinstance(answer, str):
                raise ConfigError(f"{backend} redirects loads, as a backend does not. Correct fenodes or benodes.")
            if answer.get("Status") != "Label Already Exists":
                return answer
            if started:
                break
            if answer.get("ExistingJobStatus") == "FINISHED":
                raise AlreadyLoaded(f"{about}: the load {label} is committed already.")
            self._decide(table, "abort", {"label": label})
        raise TransientError(f"{about}: the load {label} of an earlier try is still running. Try again.")

    def commit(self, table: TableName, transaction: int) -> bool:
        """False if it was aborted."""
        answer = self._decide(table, "commit", {"txn_id": str(transaction)})
        outcome = re.search("is already (committed|visible|aborted)", str(answer.get("msg")).lower())
        if not outcome and answer.get("status") != "Success":
            raise self._failure(table, answer)
        return not outcome or outcome[1] != "aborted"

    def abort(self, table: TableName, transaction: int) -> None:
        """If this fails, Doris does it after a while."""
        with suppress(StreamError):
            self._decide(table, "abort", {"txn_id": str(transaction)})

    def state(self, table: TableName, label: str) -> str:
        answer = self._ask("GET", f"/api/{quote(table.schema, '')}/get_load_state?label={quote(label)}", {})
        if answer.get("code") != 0:
            raise self._failure(table, answer)
        return str(answer["data"])

    def await_visible(self, table: TableName, label: str) -> None:
        for _ in self._patience():
            if self.state(table, label) != "COMMITTED":
                return
        raise TransientError(f"{table}: the load {label} is committed, and its rows are not visible yet. Try again.")

    def interrupt(self) -> None:
        if sending := self._socket:
            with suppress(OSError):
                sending.shutdown(socket.SHUT_RDWR)

    def _patience(self) -> Iterator[None]:
        deadline, pause = time.monotonic() + self._settings.timeout, 0.02
        yield
        while time.monotonic() < deadline:
            time.sleep(pause := min(pause * 2, 1))
            yield

    def _decide(self, table: TableName, operation: str, which: Mapping[str, str]) -> Answer:
        return self._ask("PUT", _path(table, "_stream_load_2pc"), {**which, "txn_operation": operation})

    def _backend(self, path: str) -> str:
        answer = self._from_frontend("PUT", path, {"Expect": "100-continue"})
        if isinstance(answer, str):
            return answer
        if "Status" in answer:
            raise ConfigError(f"{self._frontends[0]} takes loads itself, as no frontend does. Name it in benodes.")
        raise self._failure(self._frontends[0], answer)

    def _ask(self, method: str, path: str, headers: Mapping[str, str]) -> Answer:
        direct = method == "PUT" and self._settings.backends
        answer = choice(direct) if direct else self._from_frontend(method, path, headers)
        answer = self._exchange(answer, method, path, headers) if isinstance(answer, str) else answer
        if isinstance(answer, str):
            raise ConfigError(f"{self._frontends[0]} leads to a second redirect, which is not followed. Check fenodes.")
        return answer

    def _from_frontend(self, method: str, path: str, headers: Mapping[str, str]) -> Answer | str:
        for _ in self._frontends[1:]:
            try:
                return self._exchange(self._frontends[0], method, path, headers)
            except TransientError:
                self._frontends.append(self._frontends.pop(0))
        return self._exchange(self._frontends[0], method, path, headers)

    def _exchange(
        self, node: str, method: str, path: str, headers: Mapping[str, str], body: Body | None = None
    ) -> Answer | str:
        """The answer, or the node that it redirects to."""
        self._check_cancelled()
        url, timeout = urlsplit(node), self._settings.timeout
        kind = HTTPSConnection if url.scheme == "https" else HTTPConnection
        sent = {**headers, "Authorization": f"Basic {self._token}"}
        sent |= {"Content-Length": "0"} if body is None else {"Expect": "100-continue", "Transfer-Encoding": "chunked"}
        try:
            with closing(kind(url.netloc, timeout=min(timeout, _CONNECT_SECONDS))) as connection:
                connection.putrequest(method, path)
                for name, value in sent.items():
                    connection.putheader(name, value.encode())
                connection.endheaders()
                self._socket = connection.sock
                connection.sock.settimeout(timeout)
                with HTTPResponse(connection.sock, method=method) as response:
                    if body is not None:
                        _send(connection.sock, response, body)
                    response.begin()
                    content = response.read(_LONGEST_ANSWER)
        except (OSError, HTTPException) as error:
            self._check_cancelled()
            cause = f"no answer within http_timeout, {timeout:g} s" if isinstance(error, TimeoutError) else error
            raise TransientError(self._scrubbed(f"{node}: {cause}. Try again; no row is written twice.")) from None
        if response.status in (307, 308):
            return _redirect(node, response.getheader("Location", ""))
        if response.status in (401, 403):
            raise PolicyError(f"{node} refuses the account {self._settings.user!r}. Check its password and rights.")
        with suppress(ValueError):
            if response.status == 200 and isinstance(answer := json.loads(content), dict):
                return answer
        problem = f"{node} answers with HTTP {response.status}, and not as Doris does."
        raise TransientError(f"{problem} Try again.") if response.status >= 500 else ConfigError(f"{problem} Check it.")

    def _failure(self, about: object, answer: Answer) -> StreamError:
        cause = self._said(answer, "Message", "msg", "data")
        if re.search("(?i)denied|unauthorized", cause):
            return PolicyError(f"{about}: {cause}. {NO_RIGHT}")
        if re.search("(?i)time ?out|timed out", cause):
            return TransientError(f"{about}: {cause}. Try again.")
        return StreamError(f"{about}: {cause}.")

    def _said(self, answer: Answer, *keys: str) -> str:
        return self._scrubbed("; ".join(str(answer[key]).strip(" .\n") for key in keys if answer.get(key)))[:1000]

    def _scrubbed(self, text: str) -> str:
        for secret in filter(None, (self._token, self._settings.password, quote(self._settings.password, ""))):
            text = text.replace(secret, "***")
        return text


def _path(table: TableName, action: str) -> str:
    return "/".join(["/api", *(quote(part, "") for part in table), action])


def _send(sock: socket.socket, response: HTTPResponse, body: Body) -> None:
    """Only once the server asks for it. If the body raises, the last chunk is never sent, and Doris drops the load."""
    if response.fp.peek(12)[9:12] != b"100":
        return
    while response.fp.readline(_LONGEST_ANSWER).strip():
        pass
    for chunk in body:
        try:
            sock.sendall(b"".join((b"%x\r\n" % len(chunk), chunk, b"\r\n")) if chunk else b"")
        except ConnectionError:  # it may have said why it hung up
            return
    with suppress(ConnectionError):
        sock.sendall(b"0\r\n\r\n")


def _redirect(node: str, location: str) -> str:
    """Doris writes the password into the location, so only its scheme, host and port are kept or shown."""
    found = re.match(r"(https?://)(?:.*@)?((?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?)/api/", location, re.ASCII)
    if not found:
        raise ConfigError(f"{node} redirects to something that is no node of Doris. Check fenodes.")
    if node.startswith("https:") and found[1] == "http://":
        raise ConfigError(
            f"{node} redirects to http://{found[2]}, where the password would travel in the clear. "
            "Give the backends' https addresses in benodes."
        )
    return found[1] + found[2]
