"""Airflow operators: thin shells around `Stream`."""

from .load import LoadOperator
from .schema_policy import SchemaPolicyOperator

__all__ = ["LoadOperator", "SchemaPolicyOperator"]
