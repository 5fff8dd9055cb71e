"""Tables for a paper, of named systems that have one or more runs each."""
