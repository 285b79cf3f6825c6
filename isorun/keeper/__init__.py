"""The template and keeper processes, which start and watch children. They run no user code."""
