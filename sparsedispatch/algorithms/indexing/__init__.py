"""Reading and writing parts of an array. Every way to index comes down to one `Selection`."""
