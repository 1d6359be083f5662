"""Where users meet the checks: the command and its runner, pytest, and IPython."""
