"""Reads and divides a model's table, which may be one file or a folder of partitions, of any size."""
