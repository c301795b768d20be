"""Reads local Delta and Iceberg tables with chdb, an embedded ClickHouse. It shares no code with their writers."""

import atexit
import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

import pyarrow as pa

_lock = Lock()  # a session runs one query at a time
# Tests put new tables where old ones were, so nothing may be remembered by its path.
_SETTINGS = (
    "use_iceberg_metadata_files_cache = 0, use_parquet_metadata_cache = 0, use_query_condition_cache = 0, "
    "schema_inference_use_cache_for_file = 0, max_threads = 1, session_timezone = 'UTC', "
    "output_format_arrow_string_as_string = 0, output_format_arrow_compression_method = 'none'"
)


@cache
def _session():
    """Made at the first read, since it starts threads, which the fork server of the workers must not have."""
    from chdb.session import Session

    session = Session()
    atexit.register(session.close)
    session.query(f"SET {_SETTINGS}")
    return session


def _text(value):
    return "'" + str(value).replace("\\", "\\\\").replace("'", "\\'") + "'"


def _read(table_function):
    with _lock:
        answer = _session().query(f"SELECT * FROM {table_function}", "ArrowStream").bytes()
    return pa.ipc.open_stream(answer).read_all()


def read_delta(folder):
    """Text comes as bytes, since ClickHouse has one type for both."""
    if "%" not in str(folder):
        return _read(f"deltaLakeLocal({_text(folder)})")
    with TemporaryDirectory() as temporary:  # ClickHouse 26.12 takes the folder a%20b for "a b", even behind a link
        return read_delta(shutil.copytree(folder, Path(temporary, "table")))


def read_iceberg(folder, metadata_file):
    """As of this metadata file, which is relative to the folder. Only the catalog knows which one is current."""
    return _read(f"icebergLocal({_text(folder)}, SETTINGS iceberg_metadata_file_path = {_text(metadata_file)})")
