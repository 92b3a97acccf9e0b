"""Choose releases for each target, or explain why none fit. Nothing here looks at the host."""
