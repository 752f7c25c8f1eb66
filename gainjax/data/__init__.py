"""From raw files to cached ids. Nothing here knows of JAX or of models."""
