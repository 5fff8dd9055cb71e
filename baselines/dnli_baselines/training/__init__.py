"""Fine-tuning on hard or soft labels, and the data for it."""
