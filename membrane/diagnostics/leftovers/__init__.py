"""What one test, block or cell has left behind. Only the way it is held can tell."""
