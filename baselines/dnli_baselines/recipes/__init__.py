"""Recipes: TOML files that say what a fine-tuning starts from, on which data it trains, and by which schedule."""
