"""The work behind `textprep.ray`. Each step takes an Arrow table and yields Arrow tables.

A step is made on the driver, which checks its settings and loads what they name. It has no cache.
"""
