"""Tables for papers, and the HTML report with its plots. The prose of pages is in `templates`."""
