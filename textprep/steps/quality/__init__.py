"""The published quality rules. Start at `step`.

Each rule set has a table of thresholds in `config/rules.py`, and kernels here. They count exactly
as datatrove does, given the same words and a text whose line ends have been tidied.
`languages` has the limits of other languages than English.
"""
