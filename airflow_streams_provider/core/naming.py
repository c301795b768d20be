"""Respells the source's names, as the option `naming` asks."""

import re
from typing import Literal

NameStyle = Literal["lower", "snake_case"]


def respelled(name: str, style: NameStyle | None) -> str:
    if style is None:
        return name
    if style == "snake_case":
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|\W+", "_", name)
    return name.lower()
