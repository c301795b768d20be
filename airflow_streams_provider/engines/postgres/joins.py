"""Finds the plans that take quadratic time.

Where statistics are older than the rows, the planner expects one row, and scans the other side of a join for each.
"""

import re
from collections.abc import Iterator
from typing import Any, Final

Node = dict[str, Any]  # of EXPLAIN's JSON

MAY_JOIN: Final = re.compile(r"(SELECT|INSERT|UPDATE|DELETE|WITH|CREATE TEMP TABLE \S+ ON COMMIT DROP AS)\b")
_STRING_LITERAL: Final = re.compile(r"'[^']*'")
_OUTER_COLUMN: Final = re.compile(r'[\w"]\.[^\d]')  # only the other side's columns are qualified


def scans_for_each_row(plan: Node) -> bool:
    """Whether the plan has a nested loop that finds its inner rows without an index on the outer row's values."""
    for node in _nodes(plan):
        if node["Node Type"] == "Nested Loop":
            inner = next(child for child in node["Plans"] if child["Parent Relationship"] == "Inner")
            if not any(map(_looks_up_outer_row, _nodes(inner))):
                return True
    return False


def _looks_up_outer_row(node: Node) -> bool:
    return bool(_OUTER_COLUMN.search(_STRING_LITERAL.sub("", node.get("Index Cond", ""))))


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in node.get("Plans", ()):
        yield from _nodes(child)
