"""What a cached node's entries are known by, what they hold, and where they are kept."""
