"""One file a method: its formula, its options, and how it is fitted. It sees texts and dev votes, and no uid."""
