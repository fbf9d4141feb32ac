"""This package knows what lies in Redis: the keys, and how to read and change them."""
