"""What changes pyopencl itself: installation, mirroring, and the ends of a process."""
