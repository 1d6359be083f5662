"""membrane inside pytest and IPython. Each is imported only by its host."""
