"""Copies a file within an object store, which has no rename.

When a copy returns, it is whole, so its source may be deleted. Once the source is deleted, no copy of it can land any
more, so a writer that was paused can't put old rows over a later writer's.
"""

import asyncio
import time
from contextlib import suppress
from typing import Any, Final

from fsspec.asyn import sync

from ...core.errors import TransientError

_LARGEST_S3_COPY: Final = 5 * 2**30
_AZURE_COPY_SECONDS: Final = 3600
_AZURE_POLL_SECONDS: Final = 0.5


def copy_on_s3(fs: Any, source: str, destination: str) -> None:
    """Copies with one request where S3 allows that, and otherwise aborts other writers' unfinished copies.

    A multipart copy can be completed after its source is gone, and s3fs would use one from 150 MB on.
    """
    bucket, key, _ = fs.split_path(destination)
    if fs.info(source, refresh=True)["size"] <= _LARGEST_S3_COPY:
        source_key = fs.split_path(source)[1]
        fs.call_s3("copy_object", Bucket=bucket, Key=key, CopySource={"Bucket": bucket, "Key": source_key})
        return
    fs.cp_file(source, destination)
    for upload in fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key).get("Uploads", ()):
        if upload["Key"] == key:
            fs.call_s3("abort_multipart_upload", Bucket=bucket, Key=key, UploadId=upload["UploadId"])


def copy_on_azure(fs: Any, source: str, destination: str) -> None:
    """Copies and waits for the result. Azure may copy in the background, and adlfs does not wait for that."""
    blobs = (fs.service_client.get_blob_client(*fs.split_path(path)[:2]) for path in (source, destination))
    sync(fs.loop, _copy_blob, *blobs)


async def _copy_blob(source: Any, destination: Any) -> None:
    """A copy that another writer began is awaited, since a second one would empty the destination as it starts."""
    from azure.core import MatchConditions
    from azure.core.exceptions import ResourceExistsError, ResourceModifiedError, ResourceNotFoundError

    source_name = source.blob_name.rpartition("/")[2]  # which no other staged file has
    deadline = time.monotonic() + _AZURE_COPY_SECONDS
    has_started = False
    while time.monotonic() < deadline:
        status = None  # of a copy from this source
        if_unchanged = {"match_condition": MatchConditions.IfMissing}
        with suppress(ResourceNotFoundError):
            found = await destination.get_blob_properties()
            if_unchanged = {"etag": found.etag, "match_condition": MatchConditions.IfNotModified}
            if (found.copy.source or "").partition("?")[0].endswith(source_name):
                status = found.copy.status
        if status == "success":
            return
        if status != "pending":
            if has_started:  # and it failed or was replaced
                break
            with suppress(ResourceExistsError, ResourceModifiedError):  # another writer was quicker
                started = await destination.start_copy_from_url(source.url, **if_unchanged)
                if started["copy_status"] == "success":
                    return
            has_started = True
        await asyncio.sleep(_AZURE_POLL_SECONDS)
    raise TransientError(f"Azure did not finish copying {source.blob_name} to {destination.blob_name}. Try again.")
