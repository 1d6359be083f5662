"""Replay: run a copy of a launch in other processes, to see what happens inside its kernel."""
