"""What is alive and why: statistics, snapshots, holders and reports."""
