"""The models, which turn texts into log-probabilities, and the code that saves and loads them."""
