"""The worker applies events to Redis: at once, and again when they have settled.

Every input takes one path. `batching` turns its records into a `Batch`, and `passes` applies that.
An input adds only how its records are decoded, and how they are acknowledged after the last pass.
"""
