"""People's labels, review queues, root causes and calibrations."""
