"""Talking to the API server: calls, watches, writes, Events and the Lease."""
