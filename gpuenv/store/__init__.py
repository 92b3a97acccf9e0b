"""The per-user store: archives, downloaded, verified and unpacked once, known by SHA-256."""
