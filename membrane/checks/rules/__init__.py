"""One file for each rule. docs/checks.md says what each finds, and what is only a note."""
