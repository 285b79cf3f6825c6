"""Built-in workers. Each also runs as a plain file beside the folders that it imports."""
