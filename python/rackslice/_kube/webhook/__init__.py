"""The mutating webhook that holds the pool's pods back. Every replica serves it."""
