"""The annotator-bias audit of Geva, Goldberg and Berant (2019), and its remedy."""
