"""How a database spells, cuts and compares the names of tables and columns."""

from dataclasses import dataclass

from sqlalchemy.engine import Dialect

from ...core.names import cut, derived


@dataclass(frozen=True)
class Identifiers:
    """Where unquoted names become upper case, as on Oracle, we know them in lower case, as SQLAlchemy does."""

    alchemy: Dialect
    ignores_case: bool = False
    trims_spaces: bool = False  # for a database that may not keep them at the ends of a name

    def stored(self, name: str) -> str:
        """The name as the catalog has it."""
        is_verbatim = getattr(name, "quote", False)  # SQLAlchemy marks a name that is stored in lower case
        if is_verbatim or not self.alchemy.requires_name_normalize:
            return name
        return self.alchemy.denormalize_name(name)

    def known_as(self, stored: str) -> str:
        """The reverse of `stored`."""
        return self.alchemy.normalize_name(stored) if self.alchemy.requires_name_normalize else stored

    def quote(self, name: str) -> str:
        preparer = self.alchemy.identifier_preparer
        end = preparer.final_quote
        return preparer.initial_quote + self.stored(name).replace(end, end * 2) + end

    def fit(self, name: str) -> str:
        """The name that a new table or column gets."""
        if self.trims_spaces:
            return self._cut(name.strip()).rstrip() if name.strip() else name
        return self._cut(name)

    def _cut(self, name: str) -> str:
        return self.known_as(self.stored(cut(name, self.alchemy.max_identifier_length)))

    def derived(self, *parts: str) -> str:
        """A name that differs when any part does. It is cut before the hash at its end."""
        stem, _, unique = derived(*parts).rpartition("_")
        room = self.alchemy.max_identifier_length - len(unique) - len("_")
        return self.fit(f"{cut(stem, room)}_{unique}")

    def fold(self, name: str) -> str:
        """A text that is equal for two names that mean one table."""
        return name.lower() if self.ignores_case else name
