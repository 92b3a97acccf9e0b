"""Write recipes from what registries list, so that nobody types a hash."""
