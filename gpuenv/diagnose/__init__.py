"""Say why a program does not work, without running it."""
