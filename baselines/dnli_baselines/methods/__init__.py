"""The methods, one file each: its formula, its options and its fit. A method sees texts and dev votes, and no uid."""
