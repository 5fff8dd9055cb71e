"""Language models: prompts, the reading of answers, and the back ends for a checkpoint and a server."""
