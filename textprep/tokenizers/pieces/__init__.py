"""textprep's own fast engine, for the `tokenizer.json` files that gigatoken refuses.

    text ─`characters`─▶ pieces ─the table of `engine`─▶ ids
                           └─ if new ─`characters`─▶ normalized words ─`models`─▶ ids

A piece is about a word with the white space before it. Texts are cut only where no id can change,
so a text's ids are those of its pieces, each encoded alone. `cutting.find_kernel_rules` says for
which tokenizers that is proven. A piece about which there is any doubt goes to the reference.
Start at `engine`.
"""
