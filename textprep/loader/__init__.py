"""`open_dataset`: rows, documents, windows and their order."""
