"""The operator that creates and checks tables, and moves no rows."""

from ..core.plan import Phase
from .base import StreamOperator


class SchemaPolicyOperator(StreamOperator):
    """
    Applies a schema policy, by default ``fail_if_exists``, and moves no rows.

    ``phase`` is ``validate`` (read-only), ``create`` or ``finalize``. Without it, the task runs all three.
    Given a write mode or a stream, it also refuses what the write would refuse.

    It needs the shaping arguments of the load that follows, and ``write_mode`` if that is ``history``, since they
    decide the table's name, columns and keys.
    """

    ui_color = "#dbe7f6"
    selectable_phases = (Phase.VALIDATE, Phase.CREATE, Phase.FINALIZE)
    default_phases = selectable_phases

    def knows_write_mode(self) -> bool:
        return self.write_mode is not None or self.stream is not None
