"""`--where`: records go in, and those that pass an SQL condition come out. DuckDB evaluates it.

condition   parses it, refuses what a record alone cannot answer, and finds its fields
fields      takes their values from a record
kinds       gives each value an SQL type
clashes     finds the types that the condition cannot take
evaluation  asks DuckDB, once for all records whose values have the same types
step        drops the records that fail, and finds the fields that no record has
"""
