"""Environments: plan a prefix from store entries, build it aside, and say how to enter it."""
