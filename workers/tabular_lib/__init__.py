"""The parts of the tabular worker. Only `network` and `layers` import Keras."""
