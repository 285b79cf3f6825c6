"""`isorun compare`: says whether one trial is really better than another."""
