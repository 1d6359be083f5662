"""Say where a program is stuck, while it is."""
