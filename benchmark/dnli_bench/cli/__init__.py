"""One thin module a command. Heavy imports happen inside the commands, so that `score` starts fast."""
