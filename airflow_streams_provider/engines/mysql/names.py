"""The server's limits on names."""

import re
from typing import Final

NAME_LENGTH: Final = 64
# The catalog stores text in three bytes for each character, so no name or comment can hold these.
UNSTORABLE_CHARACTER: Final = re.compile("[\0\U00010000-\U0010ffff]")
SYSTEM_SCHEMAS: Final = "('mysql', 'sys', 'performance_schema', 'information_schema')"


def shortened(name: str) -> str:
    """The name, cut to the longest that the server takes. It may not end with a space."""
    return name[:NAME_LENGTH].rstrip()


def has_emoji(name: str) -> bool:
    """Whether it has a character that takes four bytes in UTF-8."""
    return max(name, default="") > "\uffff"
