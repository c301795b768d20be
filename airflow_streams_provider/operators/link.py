"""The button on a task's page that opens its report."""

import base64
import zlib
from typing import TYPE_CHECKING, Any, Final
from urllib.parse import urlencode, urlsplit

from airflow.sdk import BaseOperator, BaseOperatorLink
from airflow.sdk.configuration import conf

from ..airflow_internals import set_xcom_in_database

if TYPE_CHECKING:
    from airflow.sdk.types import TaskInstanceKey

URL_PREFIX: Final = "/streams"
XCOM_KEY: Final = "streams_report"
_MAX_PAGE_BYTES: Final = 64 * 2**20


class ReportLink(BaseOperatorLink):
    name = "Report"

    def get_link(self, operator: BaseOperator, *, ti_key: "TaskInstanceKey") -> str:
        if not getattr(operator, "has_page", False):
            return ""
        root = urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")
        query = _ids_of(ti_key)
        if iteration := getattr(operator, "iteration", None):
            query["iteration"] = iteration
        return f"{root}{URL_PREFIX}/report?{urlencode(query)}"


def xcom_key(iteration: int | None) -> str:
    return f"{XCOM_KEY}_{iteration}" if iteration else XCOM_KEY


def push_page(page: bytes, instance: Any, iteration: int | None) -> None:
    """
    Store the copy of the page that the link serves, as an XCom.

    The API server then needs neither the worker's disk nor the store's password, and no one who can write an XCom can
    make it open a file.
    """
    encoded = base64.b64encode(zlib.compress(page, 9)).decode()
    set_xcom_in_database(xcom_key(iteration), encoded, _ids_of(instance))


def decode_page(xcom_value: object) -> bytes | None:
    """The page that `push_page` stored, or None if the value is something else."""
    try:
        compressed = base64.b64decode(str(xcom_value).strip('"'), validate=True)
        return zlib.decompressobj().decompress(compressed, _MAX_PAGE_BYTES)
    except (ValueError, zlib.error):
        return None


def _ids_of(instance: Any) -> dict[str, Any]:
    index = -1 if instance.map_index is None else instance.map_index
    return {"dag_id": instance.dag_id, "run_id": instance.run_id, "task_id": instance.task_id, "map_index": index}
