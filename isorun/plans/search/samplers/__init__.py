"""Samplers choose each trial's parameters. `choice.sampler_for` builds the one that a run uses."""
