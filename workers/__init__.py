"""Built-in workers. isorun loads each by its path, as it does a user's file."""
