"""Whatever turns texts into log-probabilities, and saving and loading it."""
