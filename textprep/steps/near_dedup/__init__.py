"""Near-dedup. A document goes if an earlier document that stays has nearly its signature.

That rule reads the corpus from front to back, since each verdict depends on earlier ones. But only
documents that share a band of their signatures are compared. So the corpus falls apart into
clusters that no band joins, and each cluster can be read from front to back by a task of its own.

1. `signatures` gives each document its signature, and the keys of its bands.
2. `search` cuts the corpus into spans that fit a task, and finds out which documents of different
   spans are joined. Only numbers move.
3. An exchange brings each cluster's signatures together, and `survivors` applies the rule to them.

A cluster only decides where its documents are judged. Being in one drops no document.
"""
