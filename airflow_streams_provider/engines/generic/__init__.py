"""Engines without a bulk protocol, each a dialect on DB-API."""
