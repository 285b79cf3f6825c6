"""What is done with trained models: load, predict, evaluate, compare, blend, refit and publish them."""
