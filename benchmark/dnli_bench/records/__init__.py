"""Users' files as rows of named fields, whatever the encoding and layout. Every reader goes through here."""
