"""What a worker sees: the `Job` object and its parts."""
