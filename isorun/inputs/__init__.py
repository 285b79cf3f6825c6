"""What a run depends on: its code, its files and its libraries."""
