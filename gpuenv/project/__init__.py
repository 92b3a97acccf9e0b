"""Workflows on one project: lock it, edit it, and realise its environment."""
