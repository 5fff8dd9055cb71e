"""The reference methods. They are reached through `dnli-bench baseline`; nothing here is public API."""
