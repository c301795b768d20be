"""HTTP requests to Doris's frontends and backends, with its redirects. No message shows the password."""

import json
import re
import socket
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from random import choice
from typing import Any, Final
from urllib.parse import quote, urlsplit

from ...core.errors import ConfigError, PolicyError, TransientError
from .settings import Settings

Answer = dict[str, Any]
Body = Iterable[bytes | memoryview]
_CONNECT_SECONDS: Final = 30
_LONGEST_ANSWER: Final = 2**20
_CONTINUE: Final = b"HTTP/1.1 100"
_STATUS_CODE: Final = slice(len(b"HTTP/1.1 "), len(_CONTINUE))


@dataclass(frozen=True)
class Redirect:
    node: str  # its scheme, host and port


class DorisHttp:
    """Each request has a connection of its own."""

    def __init__(self, settings: Settings, check_cancelled: Callable[[], None]) -> None:
        self._settings = settings
        self._check_cancelled = check_cancelled
        self._token = b64encode(f"{settings.user}:{settings.password}".encode()).decode()
        self._socket: socket.socket | None = None
        self._frontends = list(settings.frontends)

    @property
    def frontend(self) -> str:
        """The one that is asked first. A frontend that does not answer goes to the end of the list."""
        return self._frontends[0]

    def ask(self, method: str, path: str, headers: Mapping[str, str]) -> Answer:
        """A request without a body. A PUT goes straight to a backend, if the connection names any."""
        answer: Answer | Redirect
        if method == "PUT" and self._settings.backends:
            answer = Redirect(choice(self._settings.backends))
        else:
            answer = self.ask_frontend(method, path, headers)
        if isinstance(answer, Redirect):
            answer = self.request(answer.node, method, path, headers)
        if isinstance(answer, Redirect):
            raise ConfigError(f"{self.frontend} leads to a second redirect, which is not followed. Check fenodes.")
        return answer

    def ask_frontend(self, method: str, path: str, headers: Mapping[str, str]) -> Answer | Redirect:
        """Tries each frontend, until one answers."""
        for _ in range(len(self._frontends) - 1):
            try:
                return self.request(self.frontend, method, path, headers)
            except TransientError:
                self._frontends.append(self._frontends.pop(0))
        return self.request(self.frontend, method, path, headers)

    def request(
        self, node: str, method: str, path: str, headers: Mapping[str, str], body: Body | None = None
    ) -> Answer | Redirect:
        """One request to one node. A redirect is not followed."""
        self._check_cancelled()
        try:
            response, content = self._exchange(node, method, path, headers, body)
        except (OSError, HTTPException) as error:
            self._check_cancelled()
            cause = str(error)
            if isinstance(error, TimeoutError):
                cause = f"no answer within http_timeout, {self._settings.timeout:g} s"
            raise TransientError(
                self.without_secrets(f"{node}: {cause}. Try again; no row is written twice.")
            ) from None
        return self._interpret(node, response, content)

    def _exchange(
        self, node: str, method: str, path: str, headers: Mapping[str, str], body: Body | None
    ) -> tuple[HTTPResponse, bytes]:
        url = urlsplit(node)
        timeout = self._settings.timeout
        connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
        all_headers = {**headers, "Authorization": f"Basic {self._token}"}
        if body is None:
            all_headers["Content-Length"] = "0"
        else:
            all_headers |= {"Expect": "100-continue", "Transfer-Encoding": "chunked"}
        with closing(connect(url.netloc, timeout=min(timeout, _CONNECT_SECONDS))) as connection:
            connection.putrequest(method, path)
            for name, value in all_headers.items():
                connection.putheader(name, value.encode())
            connection.endheaders()
            self._socket = connection.sock
            connection.sock.settimeout(timeout)
            with HTTPResponse(connection.sock, method=method) as response:
                if body is not None:
                    _send_body(connection.sock, response, body)
                response.begin()
                return response, response.read(_LONGEST_ANSWER)

    def _interpret(self, node: str, response: HTTPResponse, content: bytes) -> Answer | Redirect:
        if response.status in (307, 308):
            return _redirect(node, response.getheader("Location", ""))
        if response.status in (401, 403):
            raise PolicyError(f"{node} refuses the account {self._settings.user!r}. Check its password and rights.")
        if response.status == 200:
            with suppress(ValueError):
                answer = json.loads(content)
                if isinstance(answer, dict):
                    return answer
        problem = f"{node} answers with HTTP {response.status}, and not as Doris does."
        if response.status >= 500:
            raise TransientError(f"{problem} Try again.")
        raise ConfigError(f"{problem} Check it.")

    def interrupt(self) -> None:
        """Breaks off the request that is under way. Called from another thread."""
        if current := self._socket:
            with suppress(OSError):
                current.shutdown(socket.SHUT_RDWR)

    def without_secrets(self, text: str) -> str:
        for secret in filter(None, (self._token, self._settings.password, quote(self._settings.password, ""))):
            text = text.replace(secret, "***")
        return text


def _send_body(sock: socket.socket, response: HTTPResponse, body: Body) -> None:
    """Waits for the server to ask for the body. If that raises, no last chunk is sent, and Doris drops the load."""
    if response.fp.peek(len(_CONTINUE))[_STATUS_CODE] != _CONTINUE[_STATUS_CODE]:
        return
    while response.fp.readline(_LONGEST_ANSWER).strip():  # skips the rest of "100 Continue"
        pass
    for chunk in body:
        if not chunk:  # an empty chunk would end the body
            continue
        try:
            sock.sendall(b"".join((b"%x\r\n" % len(chunk), chunk, b"\r\n")))
        except ConnectionError:  # the server may have said why it hung up
            return
    with suppress(ConnectionError):
        sock.sendall(b"0\r\n\r\n")


def _redirect(node: str, location: str) -> Redirect:
    """Doris writes the password into the location, so only its scheme, host and port are kept or shown."""
    found = re.match(r"(https?://)(?:.*@)?((?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?)/api/", location, re.ASCII)
    if not found:
        raise ConfigError(f"{node} redirects to something that is no node of Doris. Check fenodes.")
    scheme, address = found.groups()
    if node.startswith("https:") and scheme == "http://":
        raise ConfigError(
            f"{node} redirects to http://{address}, where the password would travel in the clear. "
            "Give the backends' https addresses in benodes."
        )
    return Redirect(scheme + address)
