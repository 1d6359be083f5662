"""What the leak check and the sanitizer find: as values, suppressed, merged and put into words."""
