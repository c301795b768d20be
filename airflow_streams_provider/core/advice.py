"""Decides whether a remedy fits a stream's options, by trying it: the options' own validation is the judge."""

from collections.abc import Hashable, Mapping
from typing import Final

from .errors import ConfigError
from .places import Database
from .remedies import Remedy
from .spec import StreamSpec, Table

# Each option whose value the user chooses takes one of these.
_SAMPLE_VALUES: Final = ("name", "{table}", 1, {"name": "text"})


class Advisor:
    def __init__(self, spec: StreamSpec) -> None:
        self._spec = spec
        self._answers: dict[Hashable, bool] = {}

    def allows(self, remedy: Remedy, table: Table | None = None) -> bool:
        """Whether following it would change something, and leave valid options. With no table, for the whole stream."""
        if remedy.mode not in (None, self._spec.mode):
            return False
        if not (remedy.sets or remedy.uses):
            return True
        # Trying costs a pass over all tables, so those with the same kinds of options share an answer.
        alike = table and (frozenset(table.model_fields_set), table.write_mode, table.allow_empty)
        question = tuple(remedy.sets.items()), remedy.uses, alike
        if question not in self._answers:
            self._answers[question] = self._try(remedy, table)
        return self._answers[question]

    def _try(self, remedy: Remedy, table: Table | None) -> bool:
        if remedy.sets and all(self._current(name, table) == value for name, value in remedy.sets.items()):
            return False
        if remedy.uses is None:
            return self._is_valid(remedy.sets, table)
        if remedy.uses == "query" and not isinstance(self._spec.source, Database):
            return False
        return any(self._is_valid({**remedy.sets, remedy.uses: value}, table) for value in _SAMPLE_VALUES)

    def _current(self, option: str, table: Table | None) -> object:
        own = getattr(table, option, None)
        return getattr(self._spec, option, None) if own is None else own

    def _is_valid(self, changes: Mapping[str, object], table: Table | None) -> bool:
        tables = list(self._spec.tables or [Table("*")])
        place = next((at for at, other in enumerate(tables) if other is table), 0)
        of_table = {
            name: value
            for name, value in changes.items()
            if name in Table.model_fields and (table or name not in StreamSpec.model_fields)
        }
        of_stream = {name: value for name, value in changes.items() if name not in of_table}
        try:
            tables[place] = tables[place].replace(**of_table)
            self._spec.replace(tables=tables, **of_stream)
        except ConfigError:
            return False
        return True
