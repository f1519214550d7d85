"""One conversation as nanocode and as a mature client send it. `record` makes the client's half."""
