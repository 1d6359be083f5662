"""Test a machine's drivers, and the rules on one of them. Only child processes load a driver."""
