"""The private DuckDB in which a lake's rows are read and matched. Its memory is limited, and it spills to disk."""

from contextlib import ExitStack
from typing import Final

from ...core.errors import StreamError
from ..frames.scratch import temporary_folder
from ..sql.duckdb.connection import connect, quoted
from ..sql.duckdb.session import DuckdbSession
from .numbered_files import NumberedFiles

MEMORY_BYTES = 128 * 2**20
_SETTINGS: Final = {
    "threads": 1,
    "preserve_insertion_order": False,
    "enable_external_file_cache": False,
}


class Scratch(DuckdbSession):
    """It reaches the files that were given a number, and its own folder, which `close` removes."""

    memory_advice = "Its rows are too large to be matched. Leave the largest column out, or replace the whole table."

    def __init__(self, subject: str) -> None:
        self.files = NumberedFiles()
        with ExitStack() as stack:
            folder = stack.enter_context(temporary_folder())
            connection = connect(folder, file_system=self.files, memory_limit=f"{MEMORY_BYTES}B", **_SETTINGS)
            super().__init__(connection, subject)
            stack.callback(super().close)
            self._closing = stack.pop_all()

    def translate_error(self, error: Exception) -> StreamError:
        failure, self.files.failure = self.files.failure, None
        return failure if failure and not self.cancelled else super().translate_error(error)

    def check_cancelled(self) -> None:
        with self.translating_errors():
            pass

    def drop_temporary_tables(self) -> None:
        """It works even after a cancel, as a rollback must."""
        self.cancelled = False
        kinds = "SELECT 'VIEW', view_name FROM duckdb_views() WHERE temporary AND NOT internal"
        for kind, name in self.rows(
            f"{kinds} UNION ALL SELECT 'TABLE', table_name FROM duckdb_tables() WHERE temporary"
        ):
            self.run(f"DROP {kind} temp.{quoted(name)}")

    def close(self) -> None:
        self._closing.close()
