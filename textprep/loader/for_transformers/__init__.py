"""Rows with boundaries go in, and a dataset for transformers' and TRL's trainers comes out.

A model keeps a row's documents apart where `position_ids` restart, but only in a batch that has no
attention mask. `examples` makes rows that reach the model so through each trainer's own collator.
`rows` is the lazy dataset of them, and `checks` refuses a trainer that would still join documents.
"""
