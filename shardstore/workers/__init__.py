"""Run any list of calls in parallel, with one progress bar. Nothing here knows what the calls do."""
