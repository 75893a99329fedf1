"""AST-T5's tokenizer."""
