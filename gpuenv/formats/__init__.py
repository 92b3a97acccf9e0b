"""Recipes, manifests and locks as frozen records, validated once as they are read."""
