"""The one reader of labelled data, from which gold, training and the audit start.

A file is held as a `Table`. Its `Layout` is stated by the user or recognised, and the two give its `Votes`.
"""
