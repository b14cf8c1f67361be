"""Hit rates alone: requests go through a cache one at a time, with no scheduler and no clock to run."""
