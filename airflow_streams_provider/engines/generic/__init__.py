"""Any database that has a DB-API driver and a SQLAlchemy dialect.

What we know of one database is a `Vendor` (see `vendors/`). It makes a `GenericDialect`, which writes the statements
and holds three frozen parts: a `VendorConfig`, a `TypeSystem` and `Identifiers`. A database that we don't know gets
standard SQL, and probes find out the rest.
"""
