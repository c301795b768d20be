"""Every use of pyiceberg's private API. tests/contracts/test_pyiceberg.py checks each one."""

from pyiceberg.table import CreateTableTransaction, Table


def staged_table(transaction: CreateTableTransaction) -> Table:
    """The table that it would create, with the credentials that the catalog gave for its location."""
    return transaction._table
