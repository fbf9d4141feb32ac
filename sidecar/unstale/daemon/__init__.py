"""Wires the running process together: its threads, signals, log and HTTP routes."""
