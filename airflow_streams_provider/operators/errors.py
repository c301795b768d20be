"""The errors after which Airflow must not retry a task, since a retry would end in the same way."""

from collections.abc import Iterator
from contextlib import contextmanager

from airflow.sdk.exceptions import AirflowFailException

from ..core.errors import ConfigError, PolicyError
from ..core.verification import MismatchError


class Refusal(PolicyError, AirflowFailException):
    """A `PolicyError` that fails the task with no retry."""


class ConfigRefusal(Refusal, ConfigError):
    """A `ConfigError` that fails the task with no retry."""


class Mismatch(MismatchError, AirflowFailException):
    """A `MismatchError` that fails the task with no retry."""


@contextmanager
def without_retry() -> Iterator[None]:
    """Raise a refusal or a mismatch again as an error that Airflow does not retry."""
    try:
        yield
    except ConfigError as error:
        raise ConfigRefusal(error.problem, remedies=error.remedies) from None
    except PolicyError as error:
        raise Refusal(error.problem, remedies=error.remedies) from None
    except MismatchError as error:
        raise Mismatch(error.verification, error.report) from None
