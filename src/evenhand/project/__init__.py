"""A labelling project: its log, the state that the log implies, and what one can do with it."""
