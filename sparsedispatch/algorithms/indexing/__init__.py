"""Reading and writing parts of an array.

Every way to index (`keys`) comes down to one `Selection`, which `read` and `write` serve on each storage.
"""
