"""Worker processes, for work that may crash or hang a driver. Nothing here imports NumPy."""
