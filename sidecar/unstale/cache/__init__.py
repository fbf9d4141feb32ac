"""Makes guarded reads. `flow` has the logic once; `Cache` and `AsyncCache` give it a driver each.

A call comes in through `api`, and `flow` asks `backend` for its entries. `entry` has the read rule.
What the rule refuses goes to `miss`, which calls the loader through `loading`. It asks
`reach` whether anything can invalidate the new entry.
"""
