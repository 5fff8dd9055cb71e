"""The one reader of labelled data: a Table -> its Layout -> Votes, from which gold, training and the audit start."""
