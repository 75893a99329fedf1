"""`--apply`: records go in, and come out with the texts that the user's functions give them.

functions     a function that was named, or given in Python: its key, and how it travels
modules       finds the user's own modules, and runs them from their source on any node
fingerprint   a hash of a Python object, with the code and the values that it refers to
opened_files  notes the files that the user's code reads
surroundings  a hash of the environment variables and the libraries that it names
failures      the user's traceback, without our frames
step          calls the functions
"""
