"""`isorun ui`: a read-only web page for a store, which follows its runs and models as they change."""
