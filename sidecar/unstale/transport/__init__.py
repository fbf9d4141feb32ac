"""This package reaches Redis, whether it is one server, a Sentinel service or a Cluster."""
