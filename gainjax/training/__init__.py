"""Training of any model on encoded rows."""
