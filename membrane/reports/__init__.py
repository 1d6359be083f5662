"""One set of findings as text, as JSON and as a page, and the values that show themselves so."""
