"""The border with users' code, where a wrong result could otherwise pass in silence."""
