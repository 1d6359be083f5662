"""Records, the life cycle, allocations and timelines. Uses the standard library only.

Any function here can be interrupted between any two instructions: by another thread, by a
finalizer or signal handler that enters membrane again, or by the exception of a signal handler.
docs/how-it-works.md gives the rules that follow from that.
"""
