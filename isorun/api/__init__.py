"""What the command line and Python programs both call."""
