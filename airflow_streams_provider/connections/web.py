"""Files at a web address whose query may be a signature."""

from typing import Any

from ..core.secrecy import split_query


def without_query(url: str) -> tuple[str, dict[str, Any]]:
    """
    The address, and the options with which fsspec's HTTP file system sends the query.

    The query is added only to the outgoing request, since paths and the client's errors show in logs.
    """
    address, query = split_query(url)
    if not query:
        return url, {}

    async def add_query(request: Any, send: Any) -> Any:
        from yarl import URL

        if request.url == URL(address):  # and not where a redirect leads
            request.url = URL(url).with_fragment(None)
        return await send(request)

    return address, {"client_kwargs": {"middlewares": [add_query]}}
