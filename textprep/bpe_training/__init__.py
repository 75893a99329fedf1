"""Piece counts to merges. In here ids 0 to 255 are bytes, and merge k makes id 256 + k."""
