"""Carrying out a `fit`: its members, its dev votes, and the dry run."""
