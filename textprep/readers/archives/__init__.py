"""Tar archives. Their members are read as a folder's files would be, in the archive's order.

A stream goes in, and records come out, numbered through the whole archive. An archive may hold
others, as OpenWebText's do.
"""
