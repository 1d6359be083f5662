"""Experiments. Each changes one thing on which a correct kernel cannot depend, and reports to the
trial if the results change. `replay.judge` has their table.
"""
