"""Rules say which cache names a change to a row invalidates. This package does no I/O."""
