"""One file a method, on NumPy arrays. A method gets logits or texts, and dev votes; never uids or test votes."""
