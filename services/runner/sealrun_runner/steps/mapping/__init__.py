"""Maps: one step over many items.

`steps` keeps the map's record and spreads its items over lanes. `items` reads them, `programs` does once what
they have in common, and `item_runs` takes each through the stages that are left.
"""
