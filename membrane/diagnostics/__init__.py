"""What is alive and why: statistics, growth, holders and findings."""
