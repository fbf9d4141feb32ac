"""Debezium's own records, from a connector that does not run our transform."""
