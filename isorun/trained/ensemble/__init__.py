"""`isorun ensemble`: chooses a weighted blend of trials from their out-of-fold rows."""
