"""A private Ray's workers import this as they start, while the driver is still getting ready."""

import gc

gc.disable()  # imports make many objects and no garbage

import ray.data  # noqa: E402, F401

gc.freeze()
gc.enable()
