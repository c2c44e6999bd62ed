"""From what an adapter observes to where every rank should be, once for all adapters.

Nothing here reads a clock, a file or a socket. `reconciler` is the way in.
"""
