"""Parts for a host of a `Scheduler`."""
