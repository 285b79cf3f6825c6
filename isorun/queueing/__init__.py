"""Runs that wait their turn in the background, and the verbs that stop a run or wait for it."""
