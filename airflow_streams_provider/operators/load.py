"""The operator that moves rows."""

from types import MappingProxyType

from ..core.plan import Phase
from ..core.policies import SchemaPolicy
from .base import StreamOperator


class LoadOperator(StreamOperator):
    """
    Moves rows under a write mode. The defaults are ``validate_existing`` and ``fail_if_not_empty``.

    ``phase`` is ``truncate`` or ``write``. Without it, the task does all of the stream that this DAG run has not yet
    done for these tables, so it works alone or after a ``SchemaPolicyOperator``.
    """

    ui_color = "#cfe8d5"
    default_options = MappingProxyType({"schema_policy": SchemaPolicy.VALIDATE_EXISTING})
    selectable_phases = (Phase.TRUNCATE, Phase.WRITE)
    default_phases = (Phase.VALIDATE, Phase.CREATE, Phase.WRITE, Phase.FINALIZE, Phase.VERIFY)
