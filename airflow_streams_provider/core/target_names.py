"""What a table is called in the target: `target_name` with its fields filled in, and `naming`."""

import re
from dataclasses import dataclass
from typing import Final

from .errors import ConfigError, suggest
from .listing import Listing, Naming
from .names import split_name
from .naming import NameStyle, respelled
from .schema import TableName

OWN_NAME: Final = "{table}"  # the default of `target_name`

_FIELDS: Final = ("{database}", "{schema}", "{table}")
_FIELD: Final = re.compile("|".join(map(re.escape, _FIELDS)))
_JINJA: Final = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", re.DOTALL)


def checked_target_name(template: str) -> str:
    """Refuses any brace that belongs neither to a field nor to Jinja. This runs again once a task has rendered it."""
    rest = _FIELD.sub("", _JINJA.sub("", template))
    if unknown := re.search(r"\{[^{}]*\}?|\}", rest):
        raise ValueError(f"has no field {unknown[0]}. {suggest(unknown[0], _FIELDS)}")
    return template


def has_fields(template: str) -> bool:
    return bool(_FIELD.search(template))


@dataclass(frozen=True)
class TableNamer:
    """Names the tables of one source in one target."""

    listing: Listing
    naming: Naming
    style: NameStyle | None
    is_confined: bool  # the user gave the target a schema

    def name(self, template: str, source: TableName) -> TableName:
        schema, name = self.full_name(template, source)
        return TableName(self.naming.fit(schema), self.naming.fit(name))

    def full_name(self, template: str, source: TableName) -> TableName:
        """The name before it is cut to the target's limit."""
        # The template is split first, so that a dot or a quote in a field's value is only text.
        schema, name = split_name(template)
        if schema and not self.naming.default_schema:
            schema, name = None, f"{schema}.{name}"
        if schema:
            return TableName(self._filled(schema, source), self._filled(name, source))
        keeps_schema = (
            self.naming.keeps_schemas
            and not self.is_confined
            and source.schema != self.listing.default_schema
            and "{schema}" not in name
        )
        schema = respelled(source.schema, self.style) if keeps_schema else self.naming.default_schema
        return TableName(schema, self._filled(name, source))

    def _filled(self, text: str, source: TableName) -> str:
        # Where a source has only one level above its tables, both fields name that.
        database = source.schema if self.listing.database is None else self.listing.database
        values = {"{database}": database, "{schema}": source.schema or database, "{table}": source.name}

        def fill(found: re.Match[str]) -> str:
            field = found[0]
            if not values[field] and field != OWN_NAME:
                raise ConfigError(
                    f"target_name has the field {field}, and the source has no {field[1:-1]} for {source}. "
                    "Write the name itself in its place."
                )
            return respelled(values[field], self.style)

        return _FIELD.sub(fill, text)
