"""Launchers start attempts, on this machine or on a cluster, and report what happens to them."""
