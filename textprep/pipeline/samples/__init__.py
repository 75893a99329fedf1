"""The stages of `eval-samples`."""
