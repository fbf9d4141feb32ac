"""This package reads Debezium's own records, from a connector that lacks our transform."""
