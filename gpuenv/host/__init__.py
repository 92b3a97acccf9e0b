"""The machine that a command runs on. Locking never looks here."""
