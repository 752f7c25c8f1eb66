"""One function per command. Each returns what its command prints."""
