"""Finished work, kept so that a rerun need not repeat it."""
