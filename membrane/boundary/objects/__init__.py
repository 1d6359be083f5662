"""One wrapper class for each class of pyopencl. `patching` completes and installs them."""
