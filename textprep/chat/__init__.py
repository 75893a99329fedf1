"""Conversations to ids and a loss mask.

    record ─conversations─▶ messages ─template─▶ text ─encoding─▶ ids
                                         └─spans─▶ trained stretches ─masks─▶ loss mask

Start at `encoding`. `habits` and `delimiters` learn how a template writes, by trying it on the
made-up conversations of `trials` and `shapes`. `checking` holds a sample of the result to
transformers.
"""
