"""What we know of particular databases."""

from importlib import import_module
from typing import Final

from ..vendor import Vendor

_VENDORS: Final = {"mssql": ("mssql", "SqlServer"), "oracle": ("oracle", "Oracle")}  # by SQLAlchemy's dialect
_STANDARD: Final = ("standard", "Standard")


def vendor_for(dialect: str | None) -> Vendor:
    """For None, and for a dialect that we don't know, the vendor that assumes only standard SQL."""
    module, name = _VENDORS.get(dialect or "", _STANDARD)
    vendor: Vendor = getattr(import_module(f".{module}", __name__), name)()
    return vendor
