"""This package talks to Kafka. No other package imports kafka-python."""
