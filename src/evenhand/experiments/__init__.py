"""Comparing strategies on labelled data, with the labels hidden until they are asked for."""
