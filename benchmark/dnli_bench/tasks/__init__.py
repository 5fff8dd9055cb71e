"""The tasks: their gold data, fixed splits and pinned downloads."""
