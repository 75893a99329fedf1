"""`--where`: records go in, and those that pass an SQL condition come out. DuckDB evaluates it.

step        drops the records that fail, and finds the fields that no record has
condition   parses it, refuses what a record alone cannot answer, and finds its fields
evaluation  gives each value an SQL type, and asks once for all records with the same types
database    is DuckDB, shut off from files and the network: its parser, and its check of types
"""
