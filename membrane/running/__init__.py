"""What ``membrane run`` does in each process that it watches."""
