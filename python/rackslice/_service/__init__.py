"""What both adapters need as processes: a log, metrics, signals, and training jobs' relays."""
