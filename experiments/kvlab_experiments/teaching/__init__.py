"""Lessons, homework and the programming lab. Their numbers come from the real block manager."""
