"""`for ... in isorun.isolate(items)`: finds the loop in its source, and runs each pass in a child."""
