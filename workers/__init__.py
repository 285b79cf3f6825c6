"""Built-in workers. Each also runs as a plain file beside its `_lib` folders, as `isorun init` copies it."""
