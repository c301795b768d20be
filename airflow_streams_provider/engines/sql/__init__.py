"""The base classes of every SQL engine.

An engine subclasses `Session` (a connection), `Syntax` and `SqlDialect` (SQL text, with no connection), `Designer`
(the tables that it would create), `SqlSource` and `SqlTarget`. The other modules here serve those classes.
"""
