"""Watches each hop from the database to Redis, and tells which one is broken."""
