"""Reading the trace files of other tools, and sending them to a collector as history."""
