"""Every use of mysqlclient's private API, and of the C client library behind it.

`tests/contracts/test_mysqlclient.py` fails when a new release changes one of them.
"""

import ctypes
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, Any, Final

_OpenCallback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_void_p), ctypes.c_char_p, ctypes.c_void_p)
_EndCallback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_ErrorCallback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint)
_CapsuleReader = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_UNKNOWN_CLIENT_ERROR: Final = 2000


@cache
def client_library() -> ctypes.CDLL:
    """The C library that mysqlclient is linked with. It is loaded on first use, since some connections never use it."""
    from MySQLdb import _mysql

    library = ctypes.CDLL(_mysql.__file__)
    library.mysql_get_ssl_cipher.restype = ctypes.c_char_p
    return library


def native_handle(connection: Any) -> ctypes.c_void_p:
    """The connection's `MYSQL *`, which the C library's functions take."""
    pointer_in = _CapsuleReader(("PyCapsule_GetPointer", ctypes.pythonapi))
    return ctypes.c_void_p(pointer_in(connection._get_native_connection(), b"_mysql.connection.native_connection"))


def is_encrypted(connection: Any) -> bool:
    """Whether the client library uses TLS. Behind a proxy, the server would describe another connection."""
    return bool(client_library().mysql_get_ssl_cipher(native_handle(connection)))


def socket_descriptor(connection: Any) -> int:
    return int(connection.fileno())


def send_query(connection: Any, sql: bytes) -> None:
    """Send a query, and leave its whole result unread on the socket."""
    connection.send_query(sql)


class InfileHandler:
    """Answers LOAD DATA LOCAL with the batch that we prepared, whatever file the server asks for.

    The client library would open any path that the server names. mysqlclient has no hook to prevent that, so this
    installs itself with the library's own `mysql_set_local_infile_handler`.
    """

    def __init__(self, connection: Any) -> None:
        self._descriptor: int | None = None
        # The handle that `_open` sets is a file descriptor, so libc's read() serves as the reader, without the GIL.
        read = ctypes.CDLL(None).read
        # The library keeps only pointers to the callbacks, so this object must keep them alive.
        self._callbacks = _OpenCallback(self._open), read, _EndCallback(lambda _: None), _ErrorCallback(self._error)
        client_library().mysql_set_local_infile_handler(native_handle(connection), *self._callbacks, None)

    def _open(self, handle: Any, _file_name: bytes, _context: int) -> int:
        """Returns 0 for success, as the library expects."""
        handle[0] = self._descriptor
        return 1 if self._descriptor is None else 0

    def _error(self, _handle: int, buffer: int, size: int) -> int:
        message = b"The server asked for a file, and none was offered\0"
        ctypes.memmove(buffer, message, min(size, len(message)))
        return _UNKNOWN_CLIENT_ERROR

    @contextmanager
    def offering(self, data: memoryview) -> Iterator[None]:
        """Inside this block, a LOAD DATA LOCAL on the connection reads `data`."""
        with _anonymous_file() as file:
            file.write(data)
            file.seek(0)
            self._descriptor = file.fileno()
            try:
                yield
            finally:
                self._descriptor = None


def _anonymous_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("batch"), "w+b")
    return tempfile.TemporaryFile()
