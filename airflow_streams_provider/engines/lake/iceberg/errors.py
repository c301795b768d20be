"""Turns what pyiceberg and its clients raise into our errors, which hold no secret."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from ....core.errors import ConfigError, StreamError, TransientError
from ...storage.location import reaching, without_secrets

# Classes go by their names, since each kind of catalog has a client of its own, which may not be installed.
_DENIED: Final = {
    "UnauthorizedError",
    "ForbiddenError",
    "OAuthError",
    "AccessDeniedException",
    "NoCredentialsError",
    "ClientAuthenticationError",
}
_TRANSIENT: Final = {
    "AuthorizationExpiredError",
    "CommitStateUnknownException",
    "ConnectionError",
    "HTTPClientError",
    "InternalServiceException",
    "OperationalError",
    "OperationTimeoutException",
    "ServerError",
    "ServiceRequestError",
    "ServiceResponseError",
    "ServiceUnavailableError",
    "ThrottlingException",
    "Timeout",
    "TooManyRequestsError",
    "TTransportException",
    "WaitingForLockException",
}
# SQLite's, PostgreSQL's and MySQL's words for what a retry does not mend. The class of the error does not tell.
_WRONG_SETTING: Final = re.compile(
    "unable to open database|readonly database|not a database|authentication failed|no password supplied|"
    "does not exist|no pg_hba.conf entry|invalid connection option|permission denied|Access denied|Unknown database"
)


@contextmanager
def reaching_catalog(place: str) -> Iterator[None]:
    """As `reaching`, and it also knows the errors of catalogs."""
    with reaching(place):
        try:
            yield
        except StreamError:
            raise
        except Exception as error:
            if known := _translated(error, place):
                raise known from None
            raise


def _translated(error: Exception, place: str) -> StreamError | None:
    classes = {each.__name__ for each in type(error).__mro__}
    # SQLAlchemy adds its statement and a link to the driver's words.
    reason = without_secrets(str(getattr(error, "orig", None) or error)).strip().rstrip(".")
    if classes & _DENIED:
        return ConfigError(f"{place}: access is denied ({reason}). Check the connection and its rights.")
    if "DBAPIError" in classes and _WRONG_SETTING.search(reason):
        return ConfigError(f"{place}: its database refuses ({reason}). Check the connection's uri, and its rights.")
    if classes & _TRANSIENT:
        return TransientError(f"{place}: the request failed ({reason}). Check the connection, or try again.")
    if classes & {"NotInstalledError", "ImportError"}:
        return ConfigError(f"{place} needs a package that is not installed: {reason}.")
    if isinstance(error, FileNotFoundError):
        return StreamError(
            f"{place}: a file or bucket is missing ({reason}). Check the warehouse's path. If the table's files were "
            "deleted, restore them, or drop the table from the catalog."
        )
    return None
