"""`--where`: records go in, and those that pass an SQL condition come out. DuckDB evaluates it.

condition   parses it, refuses what a record alone cannot answer, and finds its fields
refusals    says what a condition may not hold, and words the errors
times       makes each cast of text to a time give UTC
fields      takes the fields' values from a record
kinds       gives each value an SQL type
columns     turns values of one type into a column
clashes     finds the types that the condition cannot take
evaluation  asks DuckDB, once for all records whose values have the same types
database    is the connection to DuckDB, shut off from files and the network
step        drops the records that fail, and finds the fields that no record has
"""
