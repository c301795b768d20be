"""How MySQL and MariaDB spell names, literals and selected columns."""

from ...core.schema import Column
from ...core.types import NUMBERS, Kind
from ..sql.syntax import Syntax


class MySqlSyntax(Syntax):
    name_quote = "`"

    def __init__(self, engine: str, account: str = "") -> None:
        """`engine` is "mysql" or "mariadb". `account` is quoted as GRANT takes it."""
        self._engine = engine
        self.account = account

    @property
    def engine(self) -> str:
        return self._engine

    @property
    def is_mariadb(self) -> bool:
        return self._engine == "mariadb"

    def literal(self, text: str) -> str:
        return super().literal(text.replace("\\", "\\\\").replace("\0", "\\0"))

    def selected(self, column: Column) -> str:
        name = self.quote(column.name)
        data_type = column.type
        is_zero_filled = data_type.kind in NUMBERS and "zerofill" in data_type.native  # not in a label
        if data_type.kind is Kind.FLOAT:
            # The server prints a FLOAT with six digits, and a DOUBLE(m, d) with d decimals.
            is_printed_inexactly = data_type.precision == 32 or data_type.scale is not None
            if is_printed_inexactly or is_zero_filled:
                return f"{name} + 0e0"
        if data_type.kind is Kind.BITS:
            return f"LPAD(BIN({name}), {data_type.length}, '0')"
        return f"{name} + 0" if is_zero_filled else name
