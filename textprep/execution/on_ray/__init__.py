"""Starting or joining Ray, and mapping tasks over it."""
