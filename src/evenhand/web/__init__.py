"""The labelling page: a server that stores answers at once, and workers that learn behind it."""
