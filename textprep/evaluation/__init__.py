"""Generation, multiple-choice and sliding-window samples."""
