"""The JSON Schema of a stream file, for editors. `make schema` writes it to stream.schema.json."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from ..core.files import Files
from ..core.modes import WriteMode
from ..core.options import Options
from ..core.spec import StreamSpec, Table
from .stream_file import DB_KEYS, FILES_KEYS, NOTES, STREAM_KEYS, STRUCTURE_KEYS, TABLE_KEYS, TUNING


def json_schema() -> dict[str, Any]:
    def properties(model: type[Options], keys: Mapping[str, str]) -> dict[str, Any]:
        found = {}
        for key, name in keys.items():
            schema = TypeAdapter[Any](model.model_fields[name].annotation or str).json_schema()
            if name == "write_mode":
                schema = {"enum": [*map(str, WriteMode), "insert"]}
            is_list = '"array"' in json.dumps(schema)
            found[key] = {"anyOf": [schema, text]} if is_list else schema
        return found

    def block(known: dict[str, Any], *required: str) -> dict[str, Any]:
        return {"type": "object", "properties": known, "required": list(required), "additionalProperties": False}

    text = {"type": "string"}
    place, ignored = {"database": text, "schema": text}, {key: {"deprecated": True} for key in TUNING}
    tables = {"type": "array", "minItems": 1, "items": {"anyOf": [text, block(properties(Table, TABLE_KEYS), "name")]}}
    files = block(properties(Files, FILES_KEYS), "path")
    connection = block({"connectionId": text, "alias": text, **place, "files": files, "tables": tables})
    connection["anyOf"] = [{"required": [key]} for key in ("connectionId", "files")]
    source = block(
        {"connections": {"type": "array", "minItems": 1, "items": connection}, "options": block(ignored)}, "connections"
    )
    db = block(
        {**place, **properties(StreamSpec, DB_KEYS), "structureOptions": block(properties(StreamSpec, STRUCTURE_KEYS))}
    )
    target = block({"id": text, "spec": block({"db": db, "files": files})})
    target["anyOf"] = [{"required": ["id"]}, {"required": ["spec"], "properties": {"spec": {"required": ["files"]}}}]
    top = {
        "source": source,
        "target": target,
        **properties(StreamSpec, STREAM_KEYS),
        **{key: {} for key in NOTES},
        **ignored,
    }
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "airflow-streams stream file"}
    return header | block(top, "source", "target")


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
