"""Parts for any host of a `Scheduler`: node health, ordered actions, retries, a log and a stop."""
