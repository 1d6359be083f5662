"""The hazard checks: one listener, the order of commands, probes, and a file for each rule."""
