"""Ids to rows. Documents' ids go in, laid end to end, and rows of one length come out.

`placement.place` decides where each piece of each document lies, with `splitting` and `best_fit`
for the hard parts. `placement.fill` then copies the ids there.
"""
