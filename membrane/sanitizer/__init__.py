"""The hazard checks: the order of commands, shadow memory, probes, and a file for each rule."""
