"""Launchers act: they start attempts somewhere, and say what became of them."""
