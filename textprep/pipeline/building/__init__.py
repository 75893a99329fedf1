"""The stages that only `build` has: arranging documents and writing shards."""
