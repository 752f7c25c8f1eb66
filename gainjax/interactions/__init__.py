"""Which fields interact: the search before training, and the measurement after it."""
