"""What every host of a `Scheduler` needs: ordered actions, retries, a log and a clean stop."""
