"""Files to documents: the one reading layer of every command."""
