"""Types and formats that every process shares. Standard library only."""
