"""Rows to files and back: the dataset folder, its formats, its manifest and its checks."""
