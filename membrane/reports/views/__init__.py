"""How each section of a summary is shown: its part of the verdict, its text and its page."""
