"""Delta's protocol: the features that we can read and write, and the lowest protocol that a table needs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, Final

Field = dict[str, Any]  # a column, as the log spells it

_NTZ: Final = "timestampNtz"
# Before writer version 7, each version brought some features, whether or not a table uses them.
_SINCE_WRITER_VERSION: Final = {
    "appendOnly": 2,
    "invariants": 2,
    "checkConstraints": 3,
    "changeDataFeed": 4,
    "generatedColumns": 4,
    "columnMapping": 5,
    "identityColumns": 6,
}
# The features that ask nothing of us while no property or column uses them. `_uses` looks for that.
_HARMLESS: Final = {_NTZ, "vacuumProtocolCheck", "deletionVectors", "columnMapping", "variantType"}
_READABLE: Final = _HARMLESS | {"v2Checkpoint"}
_WRITABLE: Final = _HARMLESS | {*_SINCE_WRITER_VERSION, "domainMetadata"}
_SWITCHES: Final = {"delta.appendOnly": "appendOnly", "delta.enableChangeDataFeed": "a change data feed"}
_COLUMN_RULES: Final = {
    "delta.invariants": "an invariant on",
    "delta.generationExpression": "the generated column",
    "delta.identity.start": "the identity column",
}
_SECONDS: Final = {"week": 604800, "day": 86400, "hour": 3600, "minute": 60, "second": 1, "millisecond": 0.001}


def column_mapping(properties: Mapping[str, str]) -> str:
    return properties.get("delta.columnMapping.mode", "none").lower()


def unreadable_features(protocol: Mapping[str, Any], properties: Mapping[str, str]) -> list[str]:
    found = sorted(set(protocol.get("readerFeatures", ())) - _READABLE)
    if protocol["minReaderVersion"] > 3:
        found.append(f"reader version {protocol['minReaderVersion']}")
    if column_mapping(properties) not in ("none", "name"):
        found.append("column mapping by id")
    return found


def unwritable_features(
    protocol: Mapping[str, Any], properties: Mapping[str, str], fields: Sequence[Field]
) -> list[str]:
    found = sorted(set(protocol.get("writerFeatures", ())) - _WRITABLE)
    if protocol["minWriterVersion"] > 7:
        found.append(f"writer version {protocol['minWriterVersion']}")
    return [*found, *_uses(properties, fields)]


def _uses(properties: Mapping[str, str], fields: Sequence[Field]) -> Iterator[str]:
    for name, value in properties.items():
        if name in _SWITCHES and value.lower() != "false":
            yield f"{_SWITCHES[name]} ({name})"
        elif name.lower().startswith("delta.constraints."):
            yield f"the constraint {name.split('.', 2)[2]}"
    if column_mapping(properties) != "none":
        yield "column mapping"
    for field in fields:
        yield from (f"{rule} {field['name']!r}" for key, rule in _COLUMN_RULES.items() if key in field["metadata"])


def protocol_for(fields: Sequence[Field], base: Mapping[str, Any] | None) -> dict[str, Any]:
    """The lowest protocol that allows these columns, and all that the base's does."""
    protocol = dict(base or {"minReaderVersion": 1, "minWriterVersion": 1})
    reader, writer = protocol["minReaderVersion"], protocol["minWriterVersion"]
    needed = set()
    if any(not field["nullable"] for field in fields):
        needed.add("invariants")  # NOT NULL is one
        writer = max(writer, _SINCE_WRITER_VERSION["invariants"])
    if any(_has_ntz(field["type"]) for field in fields):
        needed.add(_NTZ)
    if writer < 7 and _NTZ not in needed:
        return protocol | {"minWriterVersion": writer}

    if writer < 7:
        needed |= {name for name, since in _SINCE_WRITER_VERSION.items() if since <= protocol["minWriterVersion"]}
    features = needed | set(protocol.get("writerFeatures", ()))
    protocol |= {"minWriterVersion": 7, "writerFeatures": sorted(features)}
    if _NTZ in needed:
        for_readers = {_NTZ, *protocol.get("readerFeatures", ())}
        if reader == 2:
            for_readers.add("columnMapping")
        protocol |= {"minReaderVersion": 3, "readerFeatures": sorted(for_readers)}
    return protocol


def _has_ntz(of: Any) -> bool:
    return _has_ntz(of.get("elementType")) if isinstance(of, dict) else of == "timestamp_ntz"


def duration(text: str | None) -> timedelta | None:
    """Reads a property such as "interval 7 days". One that we can't read is taken as a century, so nothing is lost."""
    if text is None:
        return None
    words = text.lower().strip().removeprefix("interval")
    term = rf"\s*(\d{{1,9}})\s+({'|'.join(_SECONDS)})s?"
    century = timedelta(days=36500)
    if not re.fullmatch(f"(?:{term})+", words):
        return century
    seconds = sum(int(count) * _SECONDS[unit] for count, unit in re.findall(term, words))
    return timedelta(seconds=min(seconds, century.total_seconds()))
