"""The leaderboard: writing and checking entries, ranking them, and publishing the ranks as Markdown, JSON and HTML."""
