"""This package opens a source's database and reads its catalog, with a module for each engine."""
