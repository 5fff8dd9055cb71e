"""The one reader of labelled data: a file -> its Layout -> Votes. Gold and training data are built from those."""
