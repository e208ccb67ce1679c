//! Reads a pushed pack from disk and finds what it changes.
