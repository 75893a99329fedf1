"""Manifest to page."""
