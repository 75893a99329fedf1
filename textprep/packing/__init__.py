"""Ids to rows. Packing decides where each piece of each document goes; `gather` then copies it."""
