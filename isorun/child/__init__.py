"""The other side of the process boundary: the template, its keepers, and the child."""
