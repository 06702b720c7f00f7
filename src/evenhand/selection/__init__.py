"""Evidence, and the strategies that choose a batch from it."""
