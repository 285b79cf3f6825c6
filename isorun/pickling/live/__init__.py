"""Carries a running program to a child and back: its objects, variables, settings and output.

`send` pickles a call, and numbers the objects in it. The child gets the same numbers for its copies, so
`changes` can tell what the call did to each, and `reply` can refer to the caller's originals.
"""
