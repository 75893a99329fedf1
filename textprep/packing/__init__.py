"""Ids to rows. Documents' ids go in, laid end to end, and rows of one length come out.

In `placement`, `place_documents` decides where each piece of each document lies, with `kernels` for
the hard parts. `fill_rows` then copies the ids there.
"""
