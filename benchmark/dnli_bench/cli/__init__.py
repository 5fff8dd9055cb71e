"""The command line. Heavy imports happen inside the commands, so that `score` starts fast."""
