"""Facts, their times, and every way in and out: files, frames and graphs."""
