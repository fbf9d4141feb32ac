"""This package commits the beat: a row that carries Redis's time through the database's log.

A beat vouches for every ruled table of its source. So before each one, the sidecar invalidates the
tables whose changes may not have arrived.
"""
