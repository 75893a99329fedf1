"""Finds the texts of benchmarks in documents, whatever their case, punctuation and line breaks.

items  finds the items in a benchmark's file, and lays out their questions as pages do
texts  collects the items' texts, folded to bare letters
index  builds one index of those texts, and searches documents with it
"""
