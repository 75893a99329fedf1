"""The executor for a cluster. Ray is imported only once it is needed.

`start` joins or starts a Ray, `executor` runs stages and actors on it, `data` has all that is
handed to Ray Data, and `cluster` has the checks of the nodes and the messages for their failures.
"""
