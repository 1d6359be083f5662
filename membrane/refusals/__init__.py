"""Say why pyopencl or the driver has refused a call. `table.py` lists the causes."""
