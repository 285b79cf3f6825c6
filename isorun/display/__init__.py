"""What people see in a terminal: progress while a run goes on, and its summary."""
