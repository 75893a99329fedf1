"""Finds the texts of benchmarks in documents, whatever their case, punctuation and line breaks.

Both sides are folded to bare letters. A gram is 16 letters in a row, which is three or four words.
`index` chooses up to 24 grams that are spread over each benchmark text, and that `shared` has not
found in many items. `scanning` looks up the gram at every letter of a document. A text is found if
the grams that occur close together there cover most of it.

A question that has too little wording of its own for that is looked for `verbatim`. `records`
finds the items in a benchmark's file, and `questions` joins their questions and choices.
"""
