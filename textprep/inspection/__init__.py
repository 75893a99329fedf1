"""A finished dataset goes in. What became of its documents, and why, comes out.

    drops     the lists of `dropped/` and `rejected/`, in corpus order
    reasons   the order of the reasons, and a drop in words
    lookup    one document's rows or drops, by its id or its place
    texts     a document's text, from its unchanged input, as a step saw it
    diff      what differs between two versions
    report/   the HTML page

Nothing here runs the user's code.
"""
