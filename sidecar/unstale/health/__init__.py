"""Each hop from the database to Redis, and which one is broken."""
