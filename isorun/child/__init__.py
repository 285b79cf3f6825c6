"""The process that runs one attempt: it sets up devices and seeds, calls the worker, and exits."""
