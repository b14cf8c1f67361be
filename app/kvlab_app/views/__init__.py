"""The views: each turns a state or a table into something to look at."""
