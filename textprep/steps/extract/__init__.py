"""A web page's HTML to its main text. Start at `step`."""
