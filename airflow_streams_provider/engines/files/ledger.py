"""The ledger of a folder of tables."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from ...core.schema import TableName
from ..base import LedgerKey
from .manifest import Manifest


@dataclass(frozen=True)
class ManifestLedger:
    """Each table's entries are in its manifest, and so are committed with its files."""

    manifests: Collection[Manifest]
    others: Callable[[], Iterable[Manifest]]  # reads those of the tables that are not selected
    changing: Callable[[TableName], Manifest]

    def create(self) -> None:
        """A manifest is made with its table."""

    def get(self, subjects: Collection[str] | None, entries: Collection[str] | None) -> dict[LedgerKey, str]:
        manifests = [*self.manifests, *(self.others() if subjects is None else ())]
        return {
            (subject, entry): content
            for manifest in manifests
            for subject, stored in manifest.ledger.items()
            for entry, content in stored.items()
            if (subjects is None or subject in subjects) and (entries is None or entry in entries)
        }

    def put(self, values: Mapping[LedgerKey, str]) -> None:
        for (subject, entry), content in values.items():
            self.changing(TableName("", json.loads(content)["table"])).ledger.setdefault(subject, {})[entry] = content

    def delete(self, subject: str, entries: Collection[str]) -> None:
        for manifest in self.manifests:
            for entry in entries:
                manifest.ledger.get(subject, {}).pop(entry, None)
