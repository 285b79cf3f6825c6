"""The other side of the process boundary: the template, each attempt's keeper, and the child."""
