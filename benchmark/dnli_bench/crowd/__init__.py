"""Who voted how: each annotator's figures, careless voters, camps, and groups of annotators."""
