"""The loop that connects plans, policy, launchers and the ledger."""
