"""One loop that trains every stage of every family, and the run folder that it fills."""
