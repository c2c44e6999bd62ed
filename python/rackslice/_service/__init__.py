"""What both adapters need as processes: a log, and a stop between two turns."""
