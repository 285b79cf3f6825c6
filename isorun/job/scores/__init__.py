"""Finds the epoch whose weights a job saved, so that the job's scores describe that model."""
