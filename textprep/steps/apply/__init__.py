"""`--apply`: records go in, and come out as the user's functions have changed them.

step          calls the functions
functions     loads a function, gives it a cache key, and sends it to the workers
dependencies  hashes all that its result depends on: code, values, files and the environment
modules       finds the user's modules, and runs them from their source on any node
"""
