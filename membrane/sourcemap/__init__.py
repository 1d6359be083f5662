"""Where a kernel's lines were written, and what a compiler's log says of them."""
