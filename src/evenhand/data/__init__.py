"""Readers, writers, item identity, encoders and the embedding cache."""
