"""What every builder lowers to, and the schedulers that walk it. Nothing here does I/O."""
