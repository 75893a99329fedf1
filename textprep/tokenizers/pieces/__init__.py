"""textprep's own fast engine, for the `tokenizer.json` files that gigatoken refuses.

    text ─cutting─▶ pieces ─table─▶ ids
                      └─ if new ─normalizing─▶ ─words─▶ words ─wordpiece, unigram─▶ ids

A piece is about a word with the white space before it. Texts are cut only where no id can change,
so a text's ids are those of its pieces, each encoded alone. `rules` says for which tokenizers that
is proven. `characters` learns from the reference what happens to each character. A piece about
which there is any doubt goes to the reference. Start at `engine`.
"""
