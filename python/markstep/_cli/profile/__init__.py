"""`markstep profile`: runs a script, and shows where its time went."""
