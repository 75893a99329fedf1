"""Text to ids and back: one interface over every kind of tokenizer."""
