"""The parts of `source_scan`: each reads one thing from Python source without running it."""
