"""Starting or joining Ray, and running tasks and actors on it.

An address, or none, goes in, and a `RayExecutor` comes out. Ray is imported only once it is needed.
"""
