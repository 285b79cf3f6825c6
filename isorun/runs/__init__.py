"""Creating, resuming, replaying and cleaning runs. Every feature opens its runs here."""
